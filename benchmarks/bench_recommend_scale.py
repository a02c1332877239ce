"""Time to build a recommender and rank on two cores, against implicit's item neighbors.

`--large` uses the size of the MSD Challenge, and needs 5 GB of temporary disk space.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.harness import Config, time_call, track_peak_memory
from benchmarks.results import Row, Table, skip_baseline
from msdmine.search.recommend.interactions import Interactions
from tests.support.interactions import (
    compute_mean_average_precision,
    generate_interactions,
    write_triplets,
)

_CORE_COUNT = 2
_BASELINE_NEIGHBORS = 200  # msdmine keeps 50 to 300.


def run(config: Config) -> Iterator[Table]:
    n_users, n_items, n_plays, n_test_users = config.select_size(
        (100, 120, 1200, 20),
        (200_000, 77_000, 9_600_000, 22_000),
        large=(1_019_000, 385_000, 48_000_000, 110_000),
    )
    repeats = config.select_size(1, 2)
    visible, hidden = generate_interactions(n_users, n_items, n_plays).split_holdout(
        n_test_users, 0
    )
    visible_path = write_triplets(config.temp_directory / "visible.txt", visible)
    hidden_path = write_triplets(config.temp_directory / "hidden.txt", hidden)
    baseline_times_s = baseline_scores = skip_baseline("implicit", "implicit")
    if find_spec("implicit"):
        seconds, score = min(_run_implicit(visible, hidden) for _ in range(repeats))
        name = f"implicit, {_BASELINE_NEIGHBORS} cosine neighbors"
        baseline_times_s, baseline_scores = {name: seconds}, {name: score}
    del visible, hidden  # Otherwise they would count as msdmine's memory.

    collection = config.create_collection("plays", workers=config.select_size(0, _CORE_COUNT))
    with track_peak_memory() as memory:
        seconds, result = time_call(partial(collection.attach, visible_path))
    rows = [
        Row(f"`attach` {result['rows']:,} plays", seconds, "s"),
        Row("Memory of the largest process", memory.gigabytes, "GB"),
    ]
    for method in ("blend", "neighbours"):
        evaluate = partial(collection.evaluate, "recommend", hidden=hidden_path, method=method)
        with track_peak_memory() as memory, threadpool_limits(_CORE_COUNT):
            seconds, result = time_call(evaluate, repeats=repeats)
        label = f"Build `{method}` and rank for {result['users']:,} users"
        rows += [
            Row(label, seconds, "s", baseline_times_s),
            Row("Its mAP@500", result["map"], "", baseline_scores),
            Row("Memory of the largest process", memory.gigabytes, "GB"),
        ]
    caption = (
        f"Synthetic plays of {n_users:,} users and {n_items:,} items, on two cores. The plays come "
        "from this project's generator and the baseline is not tuned, so mAP@500 only shows that "
        "both rankings are useful. msdmine's time includes starting workers, storing the model, "
        "ranking by popularity and scoring the lists. implicit starts from a matrix in memory, and "
        "its single-threaded ranking time is halved."
    )
    yield Table("speed", caption, rows)


def _run_implicit(visible: Interactions, hidden: Interactions) -> tuple[float, float]:
    """Return the seconds to fit and rank, and mAP@500."""
    from implicit.nearest_neighbours import ItemItemRecommender, normalize

    weights = replace(visible, counts=visible.compute_weights())
    plays, users = (
        sparse.csr_matrix(weights.to_sparse(), dtype=float),
        np.flatnonzero(hidden.lengths),
    )
    model = ItemItemRecommender(K=_BASELINE_NEIGHBORS, num_threads=_CORE_COUNT)
    fit_s, _ = time_call(lambda: model.fit(normalize(plays.T).T.tocsr(), show_progress=False))
    rank_s, (lists, _) = time_call(lambda: model.recommend(users, plays[users], N=500))
    return fit_s + rank_s / _CORE_COUNT, compute_mean_average_precision(lists, hidden)
