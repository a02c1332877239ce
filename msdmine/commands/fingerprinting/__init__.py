"""The fingerprint and duplicate indexes, and their queries."""
