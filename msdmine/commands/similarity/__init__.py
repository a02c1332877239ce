"""Similarity search: its index, its query and its evaluation."""
