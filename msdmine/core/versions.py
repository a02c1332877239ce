"""The versions of the software that a numerical result depends on."""

import platform
from contextlib import suppress
from functools import cache

from msdmine import __version__

_DISTRIBUTIONS = (
    *("numpy", "scipy", "scikit-learn", "numba", "faiss-cpu", "pyarrow", "dask"),
    *("av", "soxr", "librosa", "onnxruntime", "transformers", "torch"),
)


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of msdmine, Python and the installed libraries, importing none."""
    from importlib import metadata

    versions = {"msdmine": __version__, "python": platform.python_version()}
    for name in _DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):  # The encoders' libraries are optional.
            versions[name] = metadata.version(name)
    return versions
