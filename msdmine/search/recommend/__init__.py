"""Collaborative filtering on play counts, with content-based candidates for unplayed tracks."""
