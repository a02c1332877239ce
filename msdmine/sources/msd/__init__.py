"""Million Song Dataset HDF5 files."""
