"""The `.npz` file of an exported model. It holds arrays and JSON, and never a pickle.

description
    The structure of the model as JSON, with the names of its arrays.
model.*
    Those arrays.
metadata
    For a classifier or a codebook, `ArchiveMetadata` as JSON.
files.*
    The arrays of the artifact's other files, such as its out-of-fold predictions.
"""

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

import numpy as np

from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.runtime.model_requirements import ModelRequirements, describe_requirements
from msdmine.store.codecs import describe_value, rebuild_value
from msdmine.store.manifest import Artifact, Provenance, Record
from msdmine.store.snapshot import Snapshot

ARCHIVE_FORMAT = 1
PORTABLE_KINDS = ("classifier", "codebook")


class ArchiveMetadata(Record):
    """`files` has the description of each of the artifact's files except the model, by role."""

    format: int = ARCHIVE_FORMAT
    kind: Literal["classifier", "codebook"]
    name: str
    info: dict[str, Any]
    provenance: Provenance | None
    requirements: ModelRequirements
    files: dict[str, Any]


@dataclass(frozen=True)
class ModelArchive:
    metadata: ArchiveMetadata
    description: Any
    arrays: Mapping[str, Array]

    def rebuild_files(self) -> dict[str, Any]:
        """Return the value of each of the artifact's files, by role."""
        descriptions = self.metadata.files | {"model": self.description}
        return {role: rebuild_value(item, self._get_array) for role, item in descriptions.items()}

    def _get_array(self, description: Mapping[str, Any]) -> Array:
        array = self.arrays[name := description["array"]]
        if (array.dtype.name, [*array.shape]) != (description["dtype"], description["shape"]):
            raise ValueError(f"the array {name!r} does not match its description")
        return array


def encode_archive(snapshot: Snapshot, artifact: Artifact, model: Any) -> memoryview:
    """Return the archive of `artifact`, whose loaded main file is `model`."""
    arrays: dict[str, Any] = {}
    texts = {"description": json.dumps(describe_value(model, arrays))}
    if artifact.kind in PORTABLE_KINDS:
        files = {
            role: describe_value(snapshot.load(file), arrays, f"files.{role}")
            for role, file in artifact.files.items()
            if role != "model"
        }
        fields = dict(artifact) | {
            "files": files,
            "requirements": describe_requirements(snapshot, artifact),
        }
        texts["metadata"] = ArchiveMetadata.model_validate(fields).model_dump_json()
    buffer = io.BytesIO()
    members = {name: np.array(text) for name, text in texts.items()} | arrays
    np.savez(buffer, allow_pickle=False, **members)
    return buffer.getbuffer()


def is_model_archive(file: BinaryIO) -> bool:
    """Tell an exported model from other `.npz` files, by the names of its arrays."""
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
    return "description.npy" in names and any(name.startswith("model.") for name in names)


def read_archive(file: BinaryIO) -> ModelArchive:
    with np.load(file, allow_pickle=False) as archive:
        arrays = dict(archive)
    if "metadata" not in arrays:
        raise InputError(
            "it has no metadata; only a classifier or a codebook can be attached, and one that "
            "an earlier release wrote must be exported again"
        )
    metadata = json.loads(arrays.pop("metadata").item())
    if metadata["format"] > ARCHIVE_FORMAT:
        raise InputError(
            f"it has format {metadata['format']}, and this msdmine reads formats up to "
            f"{ARCHIVE_FORMAT}; upgrade msdmine"
        )
    description = json.loads(arrays.pop("description").item())
    return ModelArchive(ArchiveMetadata.model_validate(metadata), description, arrays)
