"""Snapshots, runs, verification, repair and garbage collection."""
