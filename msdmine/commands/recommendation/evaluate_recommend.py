"""`evaluate recommend`: the MSD Challenge's mean average precision on hidden plays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Self, get_args

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from msdmine.commands.recommendation import track_features
from msdmine.commands.recommendation.tasks import map_users, run_fitting_tasks
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.evaluation.ranking import compute_average_precision
from msdmine.runtime.artifacts.plays import load_plays, map_tracks_to_items, resolve_plays
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions, CommaSeparated, Count, Locations, Name, Seed
from msdmine.runtime.planner import Plan, Result
from msdmine.runtime.step_context import StepContext
from msdmine.search.recommend.fitting import fit_recommender
from msdmine.search.recommend.interactions import Interactions
from msdmine.search.recommend.lists import ListBuilder
from msdmine.search.recommend.model import Method, Ranker
from msdmine.sources.annotations.contents import PlayBlocks
from msdmine.sources.annotations.files import (
    ReadOptions,
    read_annotation_file,
    translate_read_errors,
)
from msdmine.sources.annotations.plays import Plays
from msdmine.store.files import FileReference

_MAX_TEST_USERS = 110_000  # As in the challenge.


class Options(CommandOptions):
    hidden: Locations = []
    """The plays to predict. Default: a random half of the items of some users (--share)."""
    visible: Locations = []
    """With --hidden: the other plays of those users, if they are not attached."""
    method: Annotated[list[Method], CommaSeparated] = []
    """The methods to evaluate, in addition to popularity. Default: all that apply."""
    k: Count = 500
    """The length of each list."""
    share: float = Field(0.3, gt=0, le=1)
    """Without --hidden: the fraction of users to test, up to 110,000 users."""
    plays: Name | None = None
    """The attached table of plays, if there are several."""
    seed: Seed = 0
    """The random seed of the split and of the models."""

    @model_validator(mode="after")
    def _check_split_options(self) -> Self:
        if self.visible and not self.hidden:
            raise ValueError("--visible needs --hidden")
        if self.hidden and "share" in self.model_fields_set:
            raise ValueError("--share sizes a random split; omit it with --hidden")
        return self


@dataclass(frozen=True)
class _Scorer:
    """A picklable handle. `split_file` has the model and the test users' plays."""

    split_file: FileReference
    k: int

    def score_methods(self, methods: Sequence[Method], users: Array) -> Array:
        """Return (n_users, n_methods, 2): average precision and recall."""
        split = self.split_file.load()
        ranker, hidden = Ranker(split["model"]), split["hidden"]
        histories = list(split["visible"].select_users(users).iter_histories())
        method_rankings = [ranker.rank_items(method, histories, self.k) for method in methods]
        scores, is_target = np.empty((len(users), len(methods), 2)), np.zeros(hidden.n_items, bool)
        for i, user in enumerate(users):
            targets, _ = hidden.get_user_row(user)
            is_target[targets] = True
            hit_masks = (is_target.take(rankings[i].items) for rankings in method_rankings)
            scores[i] = [self._score_list(is_hit, len(targets)) for is_hit in hit_masks]
            is_target[targets] = False
        return scores

    def score_unplayed_tracks(self, content_file: FileReference, users: Array) -> Array:
        """Return (n_users, 2) for content-based lists, against the hidden unplayed tracks."""
        split, (track_items, content_index) = self.split_file.load(), content_file.load()
        model, allowed = split["model"], np.ones(len(track_items), bool)
        builder = ListBuilder(model, "popularity", track_items, content_index, allowed)
        histories = list(split["visible"].select_users(users).iter_histories())
        scores = []
        for user, ranking in zip(users, builder.rank_by_content(histories, self.k), strict=True):
            targets, _ = split["hidden"].get_user_row(user)
            targets = targets[
                (model.user_counts[targets] == 0) & (builder.get_tracks(targets) >= 0)
            ]
            items = track_items[builder.get_tracks(ranking.items)]
            is_first = np.zeros(len(items), bool)  # Several tracks of one song are one hit.
            is_first[np.unique(items, return_index=True)[1]] = True
            scores.append(self._score_list(np.isin(items, targets) & is_first, len(targets)))
        return np.array(scores)

    def _score_list(self, is_hit: Array, n_targets: int) -> tuple[float, float]:
        ranks = 1 + np.flatnonzero(is_hit)
        return compute_average_precision(ranks, min(self.k, n_targets)), len(ranks) / n_targets


def plan(context: QueryContext, options: Options) -> Plan:
    if not options.visible:
        resolve_plays(context.snapshot, options.plays)
    return Plan(work="Evaluating recommendations")


def execute(context: StepContext, options: Options, plan: Plan) -> Result:
    snapshot = context.snapshot
    visible, hidden = (_read_split if options.hidden else _draw_split)(context, options)
    users = np.flatnonzero(hidden.lengths)
    hidden = hidden.select_users(users)
    track_items = map_tracks_to_items(snapshot, visible.items)
    artists = track_features.get_item_artists(context, track_items, len(visible.items))
    methods = _select_methods(options, artists)
    run_tasks = partial(run_fitting_tasks, context)
    model = fit_recommender(
        visible.histories, artists, methods[0], seed=options.seed, run_tasks=run_tasks
    )
    if "blend" in methods and model.reranker is None:
        context.add_warning("too few plays to fit blend's reranker, so it ranks as neighbours does")
    split = {"model": model, "visible": visible.histories.select_users(users), "hidden": hidden}
    scorer = _Scorer(snapshot.get_reference(context.writer.save("split", split)), options.k)
    is_unplayed = model.user_counts[hidden.items] == 0
    del model, split, visible  # Tasks map them from the saved file.

    score = partial(scorer.score_methods, methods)
    scores = np.concatenate(map_users(context, score, np.arange(len(users)), "Ranking"))
    rows = [{"method": name, **_summarize_scores(scores[:, i])} for i, name in enumerate(methods)]
    is_unplayed_track = is_unplayed & np.isin(hidden.items, track_items)
    unplayed: Result = {"plays": int(is_unplayed.sum()), "of_tracks": int(is_unplayed_track.sum())}
    if is_unplayed_track.any():
        content_users = np.unique(hidden.users[is_unplayed_track])
        unplayed |= _evaluate_content(context, scorer, track_items, content_users, options.seed)
    return {
        "methods": rows,
        "map": rows[0]["map"],
        "k": options.k,
        "users": len(users),
        "hidden": len(hidden.items),
        "unplayed": unplayed,
        "protocol": _format_protocol(options, hidden),
    }


def _select_methods(options: Options, artists: Array) -> list[Method]:
    """Return the methods to evaluate, the most complex first."""
    if "artists" in options.method:
        track_features.require_shared_artist(artists)
    requested = {*(options.method or get_args(Method)), "popularity"}
    if not track_features.has_shared_artist(artists):
        requested.discard("artists")
    return [method for method in get_args(Method) if method in requested]


def _evaluate_content(
    context: StepContext, scorer: _Scorer, track_items: Array, users: Array, seed: int
) -> Result:
    feature_names, content_index = track_features.index_track_content(context, seed)
    file = context.writer.save("content index", (track_items, content_index))
    score = partial(scorer.score_unplayed_tracks, context.snapshot.get_reference(file))
    scores = np.concatenate(map_users(context, score, users, "Ranking unplayed tracks"))
    return {"likeness": feature_names, **_summarize_scores(scores)}


def _summarize_scores(scores: Array) -> dict[str, float]:
    precision, recall = scores.mean(axis=0).tolist()
    standard_error = float(scores[:, 0].std() / np.sqrt(len(scores)))
    return {"map": precision, "standard_error": standard_error, "recall": recall}


def _format_protocol(options: Options, hidden: Interactions) -> str:
    origin = "--hidden" if options.hidden else f"random halves of histories, seed {options.seed}"
    return (
        f"{format_count(len(hidden.items), 'play')} of {format_count(len(hidden), 'user')} hidden "
        f"({origin}); models fitted on the other plays. Lists of {options.k:,} are ranked among "
        "all items with a visible play, with no filter; copies of a recording are separate items."
    )


def _draw_split(context: QueryContext, options: Options) -> tuple[Plays, Interactions]:
    plays = load_plays(context.snapshot, resolve_plays(context.snapshot, options.plays))
    n_users = min(max(int(options.share * len(plays.users)), 1), _MAX_TEST_USERS)
    visible, hidden = plays.histories.split_holdout(n_users, options.seed)
    if not len(hidden.items):
        raise InputError("no user has two items, so no play can be hidden; attach more plays")
    return replace(plays, histories=visible), hidden


def _read_split(context: QueryContext, options: Options) -> tuple[Plays, Interactions]:
    """Return the attached and `--visible` plays without the hidden pairs, and the hidden plays."""
    snapshot = context.snapshot
    training = _read_plays(context, options.visible) if options.visible else None
    if training is None or options.plays or snapshot.list_artifacts("plays"):
        attached = load_plays(snapshot, resolve_plays(snapshot, options.plays))
        training = attached if training is None else training.merge_into(attached)
    hidden = _read_plays(context, options.hidden).align_ids(training)
    if not hidden.histories.lengths[: len(training.users)].any():
        raise InputError(
            f"no user of --hidden, such as {hidden.users[-1].as_py()!r}, has visible plays; an "
            f"example of a visible user id is {training.users[0].as_py()!r}"
        )
    visible = training.histories.remove_pairs(hidden.histories)
    if not len(visible.items):
        raise InputError("--hidden contains every play, so there is nothing to fit on")
    if leaked_count := len(training.histories.items) - len(visible.items):
        leaked = format_count(leaked_count, "hidden play")
        context.add_warning(f"removed {leaked} from the visible and attached plays")
    return replace(hidden, histories=visible), hidden.histories


def _read_plays(context: QueryContext, urls: Sequence[str]) -> Plays:
    blocks: list[pa.Table] = []
    read_options = ReadOptions(kind="plays")
    for url in urls:
        with translate_read_errors(url):
            for contents in read_annotation_file(url, context.source_options, read_options):
                if not isinstance(contents, PlayBlocks):
                    raise InputError("it is not a table of user, item and count")
                blocks.extend(contents.blocks)
    return Plays.from_blocks(blocks)
