"""Typed access to the stored models and indexes that several commands read."""
