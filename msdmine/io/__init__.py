"""Paths, URLs and object stores, on disk or in S3."""
