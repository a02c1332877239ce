"""Codebooks of frames, and clusters of tracks."""
