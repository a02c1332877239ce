"""Readers of MSD song files, audio files and annotation files."""
