"""Row selection: the `--where` language and text search."""
