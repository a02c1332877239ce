"""Classifiers that also locate each sound event in a recording."""
