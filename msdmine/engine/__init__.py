"""The only package that imports Dask: clusters, map, reduce, progress and retries."""
