"""The commands: one package per subject. No package imports a sibling."""
