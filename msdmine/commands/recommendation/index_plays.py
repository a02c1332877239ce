"""`index --for plays`: the recommender, and a content index for unplayed tracks."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.commands.recommendation import track_features
from msdmine.commands.recommendation.index_reader import (
    INDEX_NAME,
    PLAY_INDEX,
    PlayIndexInfo,
    RecommenderReader,
    find_orphaned_items,
    open_recommender,
)
from msdmine.commands.recommendation.tasks import run_fitting_tasks
from msdmine.core.formatting import format_count
from msdmine.core.hashing import compute_cache_key
from msdmine.core.ragged import Array
from msdmine.runtime.artifacts.base import BuildPlan, TypedArtifact
from msdmine.runtime.artifacts.plays import load_plays, map_tracks_to_items, resolve_plays
from msdmine.runtime.context import QueryContext
from msdmine.runtime.index_builder import IndexBuilder, IndexOptions
from msdmine.runtime.options import Name, Seed
from msdmine.runtime.planner import Result, StepRequest
from msdmine.runtime.refit_policy import RefitPolicy, TrackChange
from msdmine.runtime.row_mapping import get_track_identities
from msdmine.runtime.step_context import StepContext
from msdmine.search.recommend.fitting import fit_recommender
from msdmine.search.recommend.model import Method
from msdmine.store.manifest import File
from msdmine.store.snapshot import Snapshot

_ALGORITHM = "1"


class Options(IndexOptions):
    method: Method = "blend"
    plays: Name | None = None
    seed: Seed = 0


type _Plan = BuildPlan[Options, PlayIndexInfo]


class PlayIndexBuilder(IndexBuilder[Options, PlayIndexInfo, RecommenderReader]):
    """The artifact's files are:

    model
        The `Recommender`.
    likeness
        The content index of the tracks, if they have any content features.
    links
        Each track's identity and item, and the items whose tracks were removed earlier.
    plays model, plays users, plays items
        The files of the attached table that the model was fitted on.
    """

    options_type = Options

    def list_dependencies(self, context: QueryContext, options: Options) -> list[StepRequest]:
        return track_features.list_content_dependencies(context.snapshot)

    def find_skip_reason(self, context: QueryContext, options: Options) -> str | None:
        name = PLAY_INDEX.merge_options(context, INDEX_NAME, options).plays
        is_missing = name is not None and context.snapshot.find_artifact("plays", name) is None
        return f"the plays {name!r} are not attached" if is_missing else None

    def get_status(self, context: QueryContext, options: Options) -> _Plan:
        snapshot, merged = context.snapshot, PLAY_INDEX.merge_options(context, INDEX_NAME, options)
        source = resolve_plays(snapshot, merged.plays)
        item_ids = load_plays(snapshot, source).items
        track_items = map_tracks_to_items(snapshot, item_ids)
        fit_inputs = {"plays": source.key}
        if merged.method == "artists":
            artists = track_features.get_item_artists(context, track_items, len(item_ids))
            fit_inputs["artists"] = compute_cache_key(artists)
            if options.method == "artists":  # A stored method must not fail a nightly run.
                track_features.require_shared_artist(artists)

        def measure_change(previous: TypedArtifact[PlayIndexInfo]) -> TrackChange:
            """The provenance of a format 1 index has no digest of its plays."""
            reason = None if previous.info.plays_key == source.key else "changed: plays"
            return TrackChange(previous.info.tracks, refit_reason=reason)

        return PLAY_INDEX.plan_build(
            context,
            INDEX_NAME,
            # The name is recorded, so that attaching a second table leaves no ambiguity.
            merged.model_copy(update={"plays": source.name}),
            policy=RefitPolicy(),
            algorithm=_ALGORITHM,
            inputs={
                "tracks": compute_cache_key(get_track_identities(snapshot), track_items),
                **track_features.compute_content_digests(snapshot),
            },
            fit_inputs=fit_inputs,
            measure_change=measure_change,
            counts={"users": source.info["users"], "items": len(item_ids)},
        )

    def build(self, context: StepContext, plan: _Plan) -> Result:
        snapshot, options = context.snapshot, plan.options
        plays = load_plays(snapshot, resolve_plays(snapshot, options.plays))
        track_items = map_tracks_to_items(snapshot, plays.items)
        model = fit_recommender(
            plays.histories,
            track_features.get_item_artists(context, track_items, len(plays.items)),
            options.method,
            seed=options.seed,
            run_tasks=partial(run_fitting_tasks, context),
        )
        model_file = context.writer.save("recommender", model)
        del model  # Building the content index needs the memory.
        return _index_tracks(context, plan, model_file)

    def update(self, context: StepContext, plan: _Plan) -> Result:
        return _index_tracks(context, plan, plan.get_previous().files["model"])

    def open(self, context: QueryContext) -> RecommenderReader:
        return open_recommender(context)

    def format_summary(self, result: Result) -> str:
        users, items = format_count(result["users"], "user"), format_count(result["items"], "item")
        text = f"{result['method']} recommender of {users} and {items}"
        if not result["unplayed"]:
            return text
        features = result["likeness"]
        status = f"indexed by {', '.join(features)}" if features else "without content features"
        hint = "" if "sound" in features else " (run `msdmine index` first to use sound)"
        return f"{text}; {format_count(result['unplayed'], 'unplayed track')} {status}{hint}"


BUILDER = PlayIndexBuilder()


def _index_tracks(context: StepContext, plan: _Plan, model_file: File) -> Result:
    """Link the tracks to items, index their content, and save the artifact."""
    snapshot, options = context.snapshot, plan.options
    source = resolve_plays(snapshot, options.plays)
    plays = load_plays(snapshot, source)
    track_items = map_tracks_to_items(snapshot, plays.items)
    keys, contents = get_track_identities(snapshot).T.copy()
    removed_items = _find_removed_items(snapshot, plan.previous, plays.items)
    files: dict[str, Any] = {
        "model": model_file,
        "links": {
            "keys": keys,
            "contents": contents,
            "items": track_items,
            "withdrawn": removed_items,
        },
        **{f"plays {role}": source.files[role] for role in ("model", "users", "items")},
    }
    feature_names, content_index = track_features.index_track_content(context, options.seed)
    if content_index is not None:
        files["likeness"] = content_index
    info = PlayIndexInfo(
        users=len(plays.users),
        items=len(plays.items),
        rows=len(plays.histories.items),
        method=options.method,
        tracks=int(np.sum(track_items >= 0)),
        unplayed=int(np.sum(track_items < 0)),
        likeness=feature_names,
        plays=source.name,
        plays_key=source.key,
        model_key=compute_cache_key(options.get_fit_values(), plan.provenance.fit_inputs),
    )
    plan.save_artifact(snapshot, files=files, info=info)
    return info.model_dump()


def _find_removed_items(
    snapshot: Snapshot, previous: TypedArtifact[PlayIndexInfo] | None, item_ids: pa.Array
) -> Array:
    """Return the items whose tracks were removed, which only the `previous` index records."""
    if previous is None:
        return np.empty(0, np.int32)
    links, previous_ids = (snapshot.load(previous.files[role]) for role in ("links", "plays items"))
    removed_items = find_orphaned_items(links, snapshot.find_rows(links["keys"]) >= 0)
    return pc.index_in(previous_ids["item"].take(removed_items), item_ids).drop_null().to_numpy()
