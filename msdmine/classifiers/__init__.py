"""Classifiers of tracks. `spec` defines the interface and `registry` lists the methods."""
