"""`index --for fingerprints`: an inverted index of landmarks, in independently built parts."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from msdmine.commands.fingerprinting.fingerprint_reader import (
    FINGERPRINT_INDEX,
    FINGERPRINT_INDEX_NAME,
    FINGERPRINT_VERSION,
    FingerprintIndexInfo,
    FingerprintReader,
    get_part_files,
    open_fingerprint_index,
)
from msdmine.core.arrow import to_numpy
from msdmine.core.dataset import Batch
from msdmine.core.formatting import format_count
from msdmine.core.hashing import compute_cache_key
from msdmine.core.ragged import Array
from msdmine.features.landmarks import get_frame_rate_hz
from msdmine.features.streams import FINGERPRINTS
from msdmine.runtime.artifacts.base import BuildPlan, TypedArtifact
from msdmine.runtime.context import QueryContext
from msdmine.runtime.index_builder import IndexBuilder, IndexOptions
from msdmine.runtime.planner import Result
from msdmine.runtime.refit_policy import RefitPolicy
from msdmine.runtime.row_mapping import RowMapping, get_track_identities
from msdmine.runtime.skip_conditions import skip_if_silent
from msdmine.runtime.step_context import StepContext
from msdmine.search.recordings.inverted_index import CAPACITY_FRAMES, GAP_FRAMES, Postings
from msdmine.store.checkpoints import Checkpoint, write_checkpoint
from msdmine.store.files import FileWriter
from msdmine.store.manifest import File
from msdmine.store.snapshot import Snapshot

type _Plan = BuildPlan[IndexOptions, FingerprintIndexInfo]


class _Part(NamedTuple):
    file: File
    identities: Array


class FingerprintIndexBuilder(IndexBuilder[IndexOptions, FingerprintIndexInfo, FingerprintReader]):
    options_type = IndexOptions

    def find_skip_reason(self, context: QueryContext, options: IndexOptions) -> str | None:
        has_audio = context.snapshot.has_audio
        return skip_if_silent(context, options) if has_audio else "MSD songs have no audio"

    def get_status(self, context: QueryContext, options: IndexOptions) -> _Plan:
        context.require_tracks()
        context.require_audio()
        snapshot = context.snapshot
        plan = FINGERPRINT_INDEX.plan_build(
            context,
            FINGERPRINT_INDEX_NAME,
            options,
            policy=RefitPolicy(),
            algorithm=FINGERPRINT_VERSION,
            inputs={"tracks": snapshot.compute_content_digest()},
            counts={"tracks": len(snapshot)},
        )
        if snapshot.find_stale_shards(FINGERPRINTS.name, FINGERPRINTS.key):
            return plan.require_update("some tracks lack fingerprints")
        return plan

    def build(self, context: StepContext, plan: _Plan) -> Result:
        return _index_tracks(context, plan, [], np.arange(len(context.snapshot)))

    def update(self, context: StepContext, plan: _Plan) -> Result:
        parts, pending_rows = _select_reusable_parts(context.snapshot, plan.get_previous())
        return _index_tracks(context, plan, parts, pending_rows)

    def describe_fresh(self, context: QueryContext, plan: _Plan) -> Result:
        info = plan.get_previous().info
        return {"tracks": info.tracks, "filed": 0, "parts": len(info.part_sizes)}

    def open(self, context: QueryContext) -> FingerprintReader:
        return open_fingerprint_index(context)

    def format_summary(self, result: Result) -> str:
        work = f"{result['filed']:,} written" if result["filed"] else "up to date"
        return f"{format_count(result['tracks'], 'track')} indexed by fingerprint: {work}"


BUILDER = FingerprintIndexBuilder()


def _index_tracks(context: StepContext, plan: _Plan, parts: list[_Part], rows: Array) -> Result:
    """Add new parts for the track `rows` to the existing `parts`, and save the artifact."""
    snapshot = context.snapshot
    context.materialize_stream(FINGERPRINTS)
    parts = parts + _build_parts(context, _partition_rows(rows, _count_frames(snapshot)))
    files = {f"part {index}": part.file for index, part in enumerate(parts)}
    identities = np.concatenate([part.identities for part in parts])
    sizes = [len(part.identities) for part in parts]
    info = FingerprintIndexInfo(version=FINGERPRINT_VERSION, tracks=len(snapshot), part_sizes=sizes)
    plan.save_artifact(snapshot, files={**files, "tracks": identities}, info=info)
    return {"tracks": len(snapshot), "filed": len(rows), "parts": len(parts)}


def _count_frames(snapshot: Snapshot) -> Array:
    """Return the number of frames that each track occupies in a part."""
    frame_rate_hz = get_frame_rate_hz(snapshot.audio_config.sample_rate)
    return np.ceil(to_numpy(snapshot.tracks["duration"]) * frame_rate_hz) + GAP_FRAMES + 1


def _select_reusable_parts(
    snapshot: Snapshot, artifact: TypedArtifact[FingerprintIndexInfo]
) -> tuple[list[_Part], Array]:
    """Return the parts to keep unchanged, and the rows of the tracks that they lack.

    A part is rebuilt if most of its entries are obsolete, or if it is no larger than the pending
    tracks. Nightly additions therefore merge, and a query has few parts to search.
    """
    identities, frame_counts = snapshot.load(artifact.files["tracks"]), _count_frames(snapshot)
    rows = RowMapping.from_identities(snapshot, identities).to_track_rows(
        np.arange(len(identities))
    )
    boundaries = np.cumsum(artifact.info.part_sizes)[:-1]
    part_identities, files = np.split(identities, boundaries), get_part_files(artifact)
    part_rows = [part[part >= 0] for part in np.split(rows, boundaries)]
    part_frames = [frame_counts[part].sum() for part in part_rows]
    is_pending, reusable_parts = ~snapshot.rows_to_mask(rows[rows >= 0]), []
    for i in np.argsort(part_frames, kind="stable"):
        is_small = part_frames[i] <= min(frame_counts[is_pending].sum(), CAPACITY_FRAMES / 2)
        if is_small or 2 * len(part_rows[i]) < len(part_identities[i]):
            is_pending[part_rows[i]] = True
        else:
            reusable_parts.append(_Part(files[i], part_identities[i]))
    return reusable_parts, np.flatnonzero(is_pending)


def _partition_rows(rows: Array, frame_counts: Array) -> list[Array]:
    """Split `rows` into consecutive groups that each fit in `CAPACITY_FRAMES`."""
    groups = []
    while len(rows):
        count = np.searchsorted(np.cumsum(frame_counts[rows]), CAPACITY_FRAMES)
        groups.append(rows[:count])
        rows = rows[count:]
    return groups


def _build_parts(context: StepContext, groups: Sequence[Array]) -> list[_Part]:
    snapshot, sample_rate = context.snapshot, context.snapshot.audio_config.sample_rate
    identities = get_track_identities(snapshot)
    keys = [
        compute_cache_key(
            FINGERPRINT_INDEX_NAME, FINGERPRINT_VERSION, sample_rate, identities[rows]
        )
        for rows in groups
    ]

    def compute_missing(indices: list[int]) -> list[Checkpoint]:
        return context.executor.map(
            partial(_write_part, context.writer),
            [(snapshot.get_batches(groups[i]), keys[i]) for i in indices],
            "Indexing fingerprints",
            weights=[len(groups[i]) for i in indices],
        )

    checkpoints = context.checkpoints.find_or_compute(keys, compute_missing)
    return [_Part(c.file, identities[rows]) for c, rows in zip(checkpoints, groups, strict=True)]


def _write_part(writer: FileWriter, task: tuple[Sequence[Batch], str]) -> Checkpoint:
    batches, key = task
    postings = Postings.build([stream for batch in batches for stream in batch[FINGERPRINTS.name]])
    checkpoint = Checkpoint(file=writer.save("index part", postings))
    write_checkpoint(writer.store, key, checkpoint)
    return checkpoint
