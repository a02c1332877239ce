"""The commands that add tracks and annotations to a collection, or remove tracks."""
