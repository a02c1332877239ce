"""Annotation files: label tables, play counts and the MSD's companion datasets."""
