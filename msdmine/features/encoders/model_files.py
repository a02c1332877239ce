"""Locating, downloading and digesting the files of a model, without loading it."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from xxhash import xxh3_128

from msdmine.core.hashing import compute_cache_key
from msdmine.errors import InputError, UsageError

# By scheme: the extra of msdmine that supports it, and that extra's modules.
_EXTRAS = {"hf": ("hf", ("transformers", "torch")), "onnx": ("onnx", ("onnxruntime",))}
# Only data: configurations, vocabularies and safetensors. Never Python files or pickles.
_HF_PATTERNS = ("*.json", "merges.txt", "vocab.txt", "model*.safetensors")
_HF_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class ModelFiles:
    """A model on the local disk.

    Attributes
    ----------
    source
        The `--embedding` value that finds these files on any host. For a hub, it has the commit.
    path
        The directory of a transformers model, or the ONNX file.
    digest
        Covers the weights and the configuration, but not their location.
    """

    source: str
    path: Path
    digest: str

    def check_digest(self, expected: str) -> None:
        if self.digest != expected:
            raise InputError(
                f"the model {self.source} has changed since this collection was embedded; restore "
                f"it, or embed every track again: msdmine ingest SOURCES --embedding {self.source}"
            )


def check_extra(source: str) -> None:
    """Raise `UsageError` unless the libraries for `source` are installed."""
    scheme = source.partition(":")[0]
    extra, modules = _EXTRAS[scheme]
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UsageError(
            f"the embedding {source} needs {' and '.join(missing)}; install msdmine's `{extra}` "
            f'extra on this host: pip install ".[{extra}]" in its source directory'
        )


def get_local_path(source: str) -> Path | None:
    """Return the absolute path in `source`, or `None` for a name on the hub."""
    path = Path(source.partition(":")[2])
    return path if path.is_absolute() else None


def get_front_end_path(model_path: Path) -> Path:
    return model_path.with_suffix(".frontend.json")


def find_model_files(source: str) -> ModelFiles | None:
    """Return the files of `source` without using the network; `None` if they need a download."""
    check_extra(source)
    if (path := get_local_path(source)) is None:
        # An incomplete download or an invalid name raises ValueError. Downloading reports it.
        with suppress(OSError, ValueError):
            return _load_hub_snapshot(source, local_files_only=True)
        return None
    if source.startswith("hf:"):
        return ModelFiles(source, path, _compute_directory_digest(source, path))
    if not path.is_file():
        raise InputError(f"the embedding {source}: there is no such file")
    companions = [get_front_end_path(path), path.with_name(f"{path.name}.data")]
    companions.append(path.with_name(f"{path.name}_data"))  # The usual names of external weights.
    return ModelFiles(
        source, path, _compute_files_digest([path, *filter(Path.is_file, companions)])
    )


def fetch_model_files(source: str) -> ModelFiles:
    """Return the files of `source`, downloading them unless they are cached."""
    if files := find_model_files(source):
        return files
    try:
        return _load_hub_snapshot(source, local_files_only=False)
    except InputError:
        raise
    except Exception as error:  # The errors of the hub and of its HTTP client share no base class.
        reason = " ".join(str(error).split())
        raise InputError(f"the embedding {source} cannot be downloaded: {reason}") from None


def _load_hub_snapshot(source: str, *, local_files_only: bool) -> ModelFiles:
    from huggingface_hub import snapshot_download

    name, _, revision = source.removeprefix("hf:").partition("@")
    directory = snapshot_download(
        name,
        revision=revision or None,
        allow_patterns=list(_HF_PATTERNS),
        local_files_only=local_files_only,
        max_workers=1,  # One file has nearly all of the bytes.
    )
    path = Path(directory)
    return ModelFiles(f"hf:{name}@{path.name}", path, _compute_directory_digest(source, path))


def _compute_directory_digest(source: str, directory: Path) -> str:
    if not (directory / "config.json").is_file():
        raise InputError(f"the embedding {source} is no transformers model: it has no config.json")
    weights = ["model.safetensors"]
    if (index := directory / "model.safetensors.index.json").is_file():
        weights = sorted({*json.loads(index.read_text())["weight_map"].values()})
    if not all(name.endswith(".safetensors") and (directory / name).is_file() for name in weights):
        raise InputError(
            f"the embedding {source} has no safetensors weights. msdmine does not load pickled "
            "weights; choose a revision with safetensors as hf:NAME@REVISION, or convert them"
        )
    processor_files = [name for name in _HF_PROCESSOR_FILES if (directory / name).is_file()]
    if not processor_files:
        raise InputError(f"the embedding {source} is no audio model: it has no feature extractor")
    return _compute_files_digest(
        directory / name for name in ["config.json", *processor_files, *weights]
    )


def _compute_files_digest(paths: Iterable[Path]) -> str:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, xxh3_128).hexdigest())
    return compute_cache_key(digests)
