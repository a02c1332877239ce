"""Jobs: `mine`, `update`, `demo` and job files."""
