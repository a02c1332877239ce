"""Accuracy of recommendations, against ALS, EASE and popularity."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.harness import Config
from benchmarks.results import Row, Table, skip_baseline
from msdmine.core.ragged import Array
from msdmine.search.recommend.interactions import Interactions
from tests.support.interactions import (
    compute_mean_average_precision,
    generate_interactions,
    write_triplets,
)

_ALS_SETTINGS = list(itertools.product((48, 96), ((40, 7), (70, 12), (120, 20))))
_EASE_RIDGES = (100, 250, 600)

# A baseline's name, a setting, and its (n_test_users, n_items) scores.
type _BaselineScores = Iterator[tuple[str, object, Array]]


def run(config: Config) -> Iterator[Table]:
    interactions, origin = _load_interactions(config)
    n_splits = config.select_size(1, 3)
    results, baseline_results = [], defaultdict(list)
    for seed in range(n_splits):
        visible, hidden = interactions.split_holdout(int(0.3 * len(interactions)), seed)
        collection = config.create_collection(str(seed), workers=0)
        collection.attach(write_triplets(config.temp_directory / "visible.txt", visible))
        hidden_path = write_triplets(config.temp_directory / "hidden.txt", hidden)
        result = collection.evaluate("recommend", hidden=hidden_path)
        results.append({row["method"]: row["map"] for row in result["methods"]})
        users = np.flatnonzero(hidden.lengths)
        is_played = visible.select_users(users).to_sparse().toarray() > 0
        for name, setting, scores in _score_baselines(config, visible, users):
            lists = _rank_items(np.where(is_played, -np.inf, scores))
            baseline_results[name, setting].append(compute_mean_average_precision(lists, hidden))

    means, baselines = pd.DataFrame(results).mean(), {}
    for (name, _), values in baseline_results.items():
        baselines[name] = max(np.mean(values), baselines.get(name, 0))
    np.testing.assert_allclose(means["popularity"], baselines.pop("popularity"), rtol=0.05)
    if not find_spec("implicit"):
        baselines |= skip_baseline("ALS", "implicit")
    rows = [Row("`blend`", means["blend"], "", baselines)]
    rows += [Row(f"`{method}`", means[method]) for method in ("neighbours", "popularity")]
    caption = (
        f"mAP@500 on {origin}, averaged over {n_splits} splits that hide half of the history of "
        f"30% of the {len(interactions):,} users. Each baseline's setting is selected on the "
        "hidden plays, which overestimates it."
    )
    yield Table("accuracy", caption, rows, "`--method`")


def _load_interactions(config: Config) -> tuple[Interactions, str]:
    if not (path := config.find_data("plays/user_artists.dat")):
        sizes = config.select_size((100, 120, 1200), (2000, 5000, 90_000))
        return generate_interactions(*sizes), "synthetic plays"
    table = pd.read_csv(path, sep="\t")
    users, items = (pd.factorize(table[name])[0] for name in ("userID", "artistID"))
    shape, counts = (users.max() + 1, items.max() + 1), table["weight"].to_numpy()
    return Interactions.from_triplets(users, items, counts, shape=shape), "HetRec 2011 Last.fm"


def _rank_items(scores: Array) -> Array:
    """Return each user's 500 best items, in descending order of score."""
    items = np.argpartition(-scores, min(500, scores.shape[1] - 1), axis=1)[:, :500]
    order = np.argsort(-np.take_along_axis(scores, items, 1), axis=1)
    return np.take_along_axis(items, order, 1)


def _score_baselines(config: Config, visible: Interactions, users: Array) -> _BaselineScores:
    yield "popularity", None, np.tile(visible.count_users_per_item(), (len(users), 1))
    # The baselines get msdmine's logarithmic weights, which are also best for them.
    plays = replace(visible, counts=visible.compute_weights()).to_sparse()
    if find_spec("implicit"):
        yield from itertools.islice(_score_als(plays, users), 1 if config.is_tiny else None)
    yield from _score_ease(plays, users)


def _score_ease(plays: sparse.csr_array, users: Array) -> _BaselineScores:
    """Solve EASE over all items in its dual form, because there are fewer users than items."""
    gram = (plays @ plays.T).toarray()
    for ridge in _EASE_RIDGES:
        solution = plays.T @ np.linalg.inv(gram + ridge * np.eye(len(gram))).astype(np.float32)
        leverage = plays.T.multiply(solution).sum(axis=1)
        scores = (plays[users] @ solution) @ plays / (1 - leverage)
        yield f"EASE, best of {len(_EASE_RIDGES)} settings", ridge, scores


def _score_als(plays: sparse.csr_array, users: Array) -> _BaselineScores:
    from implicit.cpu.als import AlternatingLeastSquares

    for setting in _ALS_SETTINGS:
        n_factors, (ridge, alpha) = setting
        model = AlternatingLeastSquares(n_factors, ridge, alpha, num_threads=1, random_state=0)
        model.fit(sparse.csr_matrix(plays), show_progress=False)
        scores = model.user_factors[users] @ model.item_factors.T
        yield f"implicit's ALS, best of {len(_ALS_SETTINGS)} settings", setting, scores
