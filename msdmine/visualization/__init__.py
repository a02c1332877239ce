"""Plots, the embedding map and HTML templates for `show`, `report` and the explorer."""
