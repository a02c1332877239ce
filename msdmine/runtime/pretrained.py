"""A collection's pretrained embedding: choosing its model, and recording it as an artifact.

Models run only in the decoder subprocess, so neither the client nor a worker imports torch.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ValidationInfo

from msdmine.core.ragged import Array
from msdmine.engine import sandbox
from msdmine.errors import UsageError
from msdmine.features.encoders.model_files import find_model_files
from msdmine.features.encoders.stream import (
    EMBEDDING,
    EmbeddingStream,
    compute_text_vector,
    create_embedding_stream,
    describe_model,
)
from msdmine.io.locations import is_local, to_absolute
from msdmine.store.manifest import STREAM_KIND
from msdmine.store.snapshot import Snapshot
from msdmine.store.transaction import Transaction

_NO_EMBEDDING = "none"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?")


def _resolve_source(value: Any, info: ValidationInfo) -> Any:
    """Return `hf:NAME`, or a source with an absolute path. A directory hides a name on the hub."""
    if value == _NO_EMBEDDING:
        return value
    scheme, _, location = str(value).partition(":")
    if scheme not in ("hf", "onnx") or not location or not is_local(location):
        raise ValueError("expected hf:NAME, hf:DIRECTORY, onnx:FILE with a local path, or none")
    path = to_absolute(location, (info.context or {}).get(info.field_name, "."))
    is_hub_name = scheme == "hf" and _HUB_NAME.fullmatch(location) and not Path(path).is_dir()
    return f"{scheme}:{location if is_hub_name else os.path.normpath(path)}"


EmbeddingSource = Annotated[str, BeforeValidator(_resolve_source)]


@dataclass(frozen=True)
class EmbeddingChange:
    """A new model `source` for the collection. `None` removes the embedding."""

    source: str | None

    @property
    def work(self) -> str:
        return f"embedding with {self.source}" if self.source else "removing the embedding"

    def apply(self, transaction: Transaction) -> None:
        """Load the model and record it. `materialize_stream` then computes the vectors."""
        if self.source is None:
            transaction.remove_artifact(STREAM_KIND, EMBEDDING)
            transaction.remove_stream(EMBEDDING)
            return
        info = sandbox.run_in_sandbox(describe_model, self.source) | {"type": EMBEDDING}
        key = create_embedding_stream(info).key
        transaction.put_artifact(STREAM_KIND, EMBEDDING, key=key, files={}, info=info)


def plan_embedding_change(
    snapshot: Snapshot, source: str | None, *, has_new_files: bool
) -> EmbeddingChange | None:
    """Compare the `--embedding` value `source` with the recorded model, without the network."""
    artifact = snapshot.find_artifact(STREAM_KIND, EMBEDDING)
    if source is None:
        if has_new_files and artifact and artifact.info["type"] == EMBEDDING:
            create_embedding_stream(artifact.info).check_model()  # Fail before any decoding.
        return None
    if artifact and artifact.info["type"] != EMBEDDING:
        raise UsageError(f"--embedding: this collection has another stream named {EMBEDDING!r}")
    if source == _NO_EMBEDDING:
        return EmbeddingChange(None) if artifact else None
    if artifact is None or artifact.info["source"] != source:
        find_model_files(source)  # Raises for a missing extra or file.
        return EmbeddingChange(source)
    # A name keeps its recorded commit, so a push to the hub never invalidates the vectors.
    files = find_model_files(artifact.info["pinned_source"])
    return EmbeddingChange(source) if files and files.digest != artifact.info["digest"] else None


def embed_text(stream: object, text: str) -> Array:
    """Return the (n_features,) vector of `text`, for the cosine with the raw vectors of `stream`.

    Raises `UsageError` unless `stream` is an embedding whose model has a text encoder.
    """
    if not (isinstance(stream, EmbeddingStream) and stream.has_text_encoder):
        model = f", and {stream.source} has none" if isinstance(stream, EmbeddingStream) else ""
        raise UsageError(
            f"--text needs an embedding whose model has a text encoder{model}; "
            "run `msdmine ingest SOURCES --embedding hf:NAME` with a model such as CLAP"
        )
    if not text.strip():
        raise UsageError("--text must not be empty")
    vector = sandbox.run_in_sandbox(compute_text_vector, stream.source, stream.model_digest, text)
    return np.asarray(vector, np.float32)
