"""Recovering the provenance of format 1 artifacts, which store only a digest of their options.

Candidate options are hashed as format 1 hashed them, until one reproduces the stored digest.
Everything here describes that format, so it must not follow changes elsewhere in the package.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any

import numpy as np

from msdmine.core.hashing import compute_cache_key
from msdmine.runtime.context import QueryContext
from msdmine.store.manifest import Artifact, Provenance

type _Options = dict[str, Any]

_MAX_GUESSED_OPTIONS = 2
_SIZES = [*range(1, 33), *(2**n for n in range(6, 14)), 40, 48, 50, 96, 100, 200, 500, 1000]
_SEEDS = [*range(1, 11), 42, 123]

_VIEW_DEFAULTS: _Options = {
    "features": ["timbre"],
    "coefficients": None,
    "deltas": False,
    "frames_per_track": None,
    "seed": 0,
}
_VIEW_GUESSES: dict[str, Sequence[Any]] = {
    "coefficients": [f"{start}:{stop}" for start in (0, 1) for stop in (12, 13, 20)],
    "deltas": [True],
    "frames_per_track": _SIZES[-16:],
    "seed": _SEEDS,
}
_CLASSIFIER_DEFAULTS: _Options = {
    "components": None,
    "covariance": "diag",
    "iterations": 20,
    "adapt": False,
    "vote": False,
    "words": 512,
    "distance": "chi2",
    "topics": 32,
    "landmarks": 1536,
}
_CLASSIFIER_GUESSES: dict[str, Sequence[Any]] = {
    **dict.fromkeys(("components", "iterations", "words", "topics", "landmarks"), _SIZES),
    "covariance": ["full"],
    "adapt": [True],
    "vote": [True],
    "distance": ["kl"],
}
_TRACK_SELECTION_DEFAULTS = {"where": None, "min_tracks": 1, "max_classes": None, "group": "artist"}
_MIXTURE_SETTINGS = ("view", "components", "covariance", "iterations", "adapt")
_SETTINGS_BY_METHOD = {
    "fusion": (*_MIXTURE_SETTINGS, "landmarks"),
    "gmm": (*_MIXTURE_SETTINGS, "vote"),
    "gaussian-svm": ("view", "landmarks"),
    "histogram-svm": ("view", "words", "distance", "landmarks"),
    "plsa": ("view", "words", "topics", "landmarks"),
    "duet": ("components",),
}


@dataclass(frozen=True)
class _OptionSearch:
    """How to recover one artifact's options.

    Attributes
    ----------
    known
        The options that the artifact's `info` records.
    matches
        Whether candidate options reproduce the stored digest. `None` if `known` is complete.
    guesses
        Non-default values to try for the other options.
    """

    known: _Options
    matches: Callable[[_Options], bool] | None = None
    guesses: Mapping[str, Sequence[Any]] = field(default_factory=dict)


def recover_provenance(
    context: QueryContext, artifact: Artifact, given: _Options, inputs: Mapping[str, str]
) -> Provenance:
    """Return the provenance of a format 1 `artifact`.

    `given` options are tried as candidates, and `inputs` are the current input digests.
    """
    search = _SEARCHES[artifact.kind](artifact)
    options = search.known
    if search.matches:
        match = context.snapshot.get_cached(
            ("format 1 options", artifact.kind, artifact.name, compute_cache_key(given)),
            lambda: next(filter(search.matches, _iter_candidates(search, given)), None),
        )
        if match is None:
            context.add_warning(
                f"{artifact.kind} {artifact.name} was stored without its options, so its next "
                "refit uses the defaults; run its command once with the original options"
            )
        options = match or options
    # Without input digests, the first run updates the artifact, which changes no answer. Only an
    # update of clusters can move tracks, so their digest is checked.
    is_current = artifact.kind == "clustering" and _is_clustering_current(
        context, artifact, options.get("where")
    )
    return Provenance(
        options=options,
        algorithm=str(artifact.info.get("version", 1)),
        inputs=dict(inputs) if is_current else {},
        version="0.1.0",
    )


def _is_clustering_current(context: QueryContext, artifact: Artifact, where: str | None) -> bool:
    """Whether the tracks are unchanged and the similarity model is no newer than the clusters."""
    digest = context.snapshot.compute_content_digest(context.evaluate_filter(where))
    index = context.snapshot.find_artifact("index", "similar")
    return (
        artifact.key == compute_cache_key(artifact.info["fit_key"], digest)
        and index is not None
        and _get_write_time(index) <= _get_write_time(artifact)
    )


def _get_write_time(artifact: Artifact) -> str:
    """Return the timestamp in the model's path, which is `data/TIMESTAMP-SUFFIX/NAME`."""
    return artifact.files["model"].path.split("/")[1].partition("-")[0]


def _iter_candidates(search: _OptionSearch, given: _Options) -> Iterator[_Options]:
    for guess_count in range(_MAX_GUESSED_OPTIONS + 1):
        for names in combinations(search.guesses, guess_count):
            for values in product(*(search.guesses[name] for name in names)):
                guess = dict(zip(names, values, strict=True))
                yield guess | search.known
                if given:
                    yield given | guess | search.known


def _search_classifier(artifact: Artifact) -> _OptionSearch:
    method = artifact.info["method"]
    used = _SETTINGS_BY_METHOD.get(method, ())

    def matches(candidate: _Options) -> bool:
        options: _Options = _VIEW_DEFAULTS | _TRACK_SELECTION_DEFAULTS | {"balance": True}
        options |= candidate
        view = {name: options[name] for name in _VIEW_DEFAULTS}
        if view["coefficients"]:
            start, _, stop = view["coefficients"].rpartition(":")
            view["coefficients"] = [int(start or 0), int(stop)]
        settings = _CLASSIFIER_DEFAULTS | {name: options[name] for name in options.keys() & used}
        settings |= {name: options[name] for name in ("method", "balance", "seed")}
        settings |= {"view": view if "view" in used else _VIEW_DEFAULTS, "descriptor_blocks": []}
        selection = [options[name] for name in ("label", *_TRACK_SELECTION_DEFAULTS)]
        return compute_cache_key(settings, selection) == artifact.key

    known = {name: artifact.info[name] for name in ("label", "method")}
    guesses: dict[str, Sequence[Any]] = {
        name: values for name, values in _CLASSIFIER_GUESSES.items() if name in used
    }
    guesses |= {"balance": [False], "group": ["track_id"], "min_tracks": _SIZES, "seed": _SEEDS}
    if "view" in used:
        known["features"] = artifact.info["features"]
        guesses |= _VIEW_GUESSES
    return _OptionSearch(known | {"name": artifact.name}, matches, guesses)


def _search_codebook(artifact: Artifact) -> _OptionSearch:
    defaults = _VIEW_DEFAULTS | {"where": None, "words": 512, "iterations": 1}
    return _OptionSearch(
        {"name": artifact.name, "features": artifact.info["features"].split(",")},
        lambda options: compute_cache_key(1, defaults | options) == artifact.info["fit_key"],
        _VIEW_GUESSES | {"words": [artifact.info["words"], *_SIZES], "iterations": _SIZES},
    )


def _search_clustering(artifact: Artifact) -> _OptionSearch:
    def matches(options: _Options) -> bool:
        values = options.get("where"), options.get("clusters"), options.get("seed", 0)
        return compute_cache_key(1, *values) == artifact.info["fit_key"]

    known = {"name": artifact.name, "label": artifact.info["label"]}
    guesses = {"clusters": [artifact.info["clusters"], *_SIZES], "seed": _SEEDS}
    return _OptionSearch(known, matches, guesses)


def _search_patterns(artifact: Artifact) -> _OptionSearch:
    def matches(options: _Options) -> bool:
        values = {"size": 100, "bars": 2, "seed": 0, "where": None}
        values |= {name: options[name] for name in options.keys() & values}
        return compute_cache_key(1, *values.values()) == artifact.info["settings"]

    guesses = {"size": [artifact.info["patterns"], *_SIZES], "bars": _SIZES, "seed": _SEEDS}
    return _OptionSearch({}, matches, guesses)


def _search_index(artifact: Artifact) -> _OptionSearch:
    info, purpose = artifact.info, artifact.name.partition("-")[0]
    known = {"for": purpose}
    if purpose == "similar":
        values = {name: info[name] for name in ("where", "seed", "dimensions")}
        return _OptionSearch(known | values | {"by": [info["aspect"]], "model": info["codebook"]})
    if purpose == "plays":
        return _OptionSearch(known | {name: info[name] for name in ("method", "plays")})
    if purpose != "covers" or info["learned_cliques"]:
        return _OptionSearch(known)

    def matches(options: _Options) -> bool:
        values = options.get("seed", 0), options.get("where"), np.empty(0, np.uint64)
        return compute_cache_key(1, "harmony-1", "riffs-1", *values) == info["settings"]

    return _OptionSearch(known, matches, {"seed": _SEEDS})


_SEARCHES = {
    "classifier": _search_classifier,
    "codebook": _search_codebook,
    "clustering": _search_clustering,
    "patterns": _search_patterns,
    "index": _search_index,
}
