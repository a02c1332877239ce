from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msdmine.search.recommend import cooccurrence, fitting
from msdmine.search.recommend.ease import EaseModel
from msdmine.search.recommend.interactions import History, Interactions
from msdmine.search.recommend.model import Ranker
from msdmine.search.recommend.reranker import Reranker
from msdmine.search.recommend.svd import SvdModel
from tests.support.interactions import generate_interactions

METHODS = ("blend", "neighbours", "artists", "popularity")
N_USERS, N_ITEMS = 500, 150


@pytest.fixture(scope="module")
def interactions():
    return generate_interactions(N_USERS, N_ITEMS, 8000)


@pytest.fixture(scope="module")
def weighted(interactions):
    return replace(interactions, counts=interactions.compute_weights())


@pytest.fixture(scope="module")
def model(interactions):
    return fitting.fit_recommender(interactions, np.arange(N_ITEMS) // 5, "blend")


def scale_items(interactions, scales):
    return replace(interactions, counts=interactions.counts * scales[interactions.items])


def to_dense(interactions):
    return interactions.to_sparse().toarray().astype(float)


def make_history(seeds):
    return History(np.array(seeds, int), np.ones(len(seeds)))


def test_triplets_sum_repeated_pairs_and_drop_zeros():
    triplets = np.array([[0, 1, 2], [0, 1, 3], [1, 0, 0]]).T
    interactions = Interactions.from_triplets(*triplets, shape=(2, 2))
    assert to_dense(interactions).tolist() == [[0, 5], [0, 0]]
    assert interactions.lengths.tolist() == [1, 0]


@given(seed=st.integers(0, 99), n_users=st.integers(0, 600))
def test_holdout_split_partitions_the_matrix(interactions, seed, n_users):
    visible, hidden = interactions.split_holdout(n_users, seed)
    np.testing.assert_array_equal(to_dense(visible) + to_dense(hidden), to_dense(interactions))
    is_split = hidden.lengths > 0
    assert is_split.sum() == min(n_users, N_USERS)
    np.testing.assert_array_equal(hidden.lengths[is_split], interactions.lengths[is_split] // 2)
    np.testing.assert_array_equal(to_dense(interactions.remove_pairs(hidden)), to_dense(visible))


@pytest.mark.parametrize(("start", "stop"), [(0, N_ITEMS), (40, 41), (100, N_ITEMS)])
def test_cooccurrence_rows_match_top_of_gram_matrix(weighted, monkeypatch, start, stop):
    monkeypatch.setattr(cooccurrence, "_MAX_NEIGHBORS", 5)
    gram, user_counts = to_dense(weighted).T @ to_dense(weighted), weighted.count_users_per_item()
    head_items = np.arange(0, N_ITEMS, 4)
    discount = np.maximum(user_counts, 1).astype(np.float32) ** -0.2
    rows = cooccurrence.compute_cooccurrence_rows(
        scale_items(weighted, discount), user_counts, discount, head_items, start, stop
    )
    head_rows = head_items[(start <= head_items) & (head_items < stop)]
    np.testing.assert_allclose(rows.head_gram, gram[head_rows][:, head_items], rtol=1e-5)
    np.fill_diagonal(gram, 0)
    boundaries = np.cumsum(rows.lengths)[:-1]
    row_items, row_values = np.split(rows.items, boundaries), np.split(rows.values, boundaries)
    for expected, items, values in zip(gram[start:stop], row_items, row_values, strict=True):
        np.testing.assert_allclose(values, expected[items], rtol=1e-5)
        assert len(set(items)) == min(20, np.count_nonzero(expected))
        discounted = expected * discount
        assert np.delete(discounted, items).max() <= 1.02 * discounted[items].min(initial=np.inf)


def test_model_is_independent_of_task_size(interactions, model, monkeypatch):
    monkeypatch.setattr(fitting, "_PLAYS_PER_TASK", 1500)
    actual = fitting.fit_recommender(interactions, model.artists, "blend")
    np.testing.assert_array_equal(actual.neighbors.cooccurrences, model.neighbors.cooccurrences)
    np.testing.assert_array_equal(actual.reranker.quadratic, model.reranker.quadratic)


def test_neighbor_scores_match_asymmetric_cosine(weighted, model):
    gram = to_dense(weighted).T @ to_dense(weighted)
    counts = np.maximum(weighted.count_users_per_item(), 1)
    seeds, weights = weighted.get_user_row(3)
    expected = ((gram[seeds] / counts**0.15 / counts[seeds, None] ** 0.85) ** 3).sum(axis=0)
    expected[seeds] = 0
    ranker = Ranker(replace(model, alpha=0.15, locality=3))
    ((items, scores),) = ranker.rank_items("neighbours", [History(seeds, weights)], 20)
    np.testing.assert_array_equal(items, np.argsort(-expected)[:20])
    np.testing.assert_allclose(scores, expected[items], rtol=1e-4)


def test_ease_matches_ridge_regression(weighted):
    user_counts, head_items = weighted.count_users_per_item(), np.arange(40)
    gram = (to_dense(weighted).T @ to_dense(weighted))[:40, :40]
    ease = EaseModel.fit(gram.astype(np.float32), head_items, user_counts)
    ridge = np.diag(25 * np.maximum(user_counts[1:40], 1) ** 0.6)
    expected = np.linalg.solve(gram[1:, 1:] + ridge, gram[1:, 0])
    np.testing.assert_allclose(ease.coefficients[1:40, 0], expected, atol=1e-5)
    assert not ease.score_candidates(head_items, np.ones((1, 40)), np.array([[77]])).any()


def test_svd_matches_numpy(weighted):
    prescale = np.linspace(0.5, 2, N_ITEMS, dtype=np.float32)
    user_counts = weighted.count_users_per_item()
    svd = SvdModel.fit(scale_items(weighted, prescale), user_counts, 0, prescale)
    _, values, vectors = np.linalg.svd(to_dense(weighted) * svd.discount)
    np.testing.assert_allclose(svd.eigenvalues[:8], values[:8] ** 2, rtol=0.01)
    assert np.linalg.norm(vectors[:8] @ svd.vectors, axis=1).min() > 0.99


def test_reranker_is_calibrated_despite_negative_sampling():
    rng = np.random.default_rng(0)
    features = rng.lognormal(size=(2, 100_000)).astype(np.float32)
    expected = 1 / (1 + np.exp(8 - 3 * np.log1p(features).prod(axis=0)))
    reranker = Reranker.fit(features, rng.random(100_000) < expected, seed=0)
    assert np.abs(reranker.predict_probabilities(features) - expected).mean() < 0.005


@pytest.mark.parametrize("method", METHODS)
def test_ranking_is_independent_of_batching_and_jit(interactions, model, method):
    histories = list(interactions.iter_histories())[:40]
    batched = Ranker(model).rank_items(method, histories, 10)
    for user in (0, 21, 39):
        (single,) = Ranker(model, use_jit=False).rank_items(method, [histories[user]], 10)
        np.testing.assert_array_equal(single.items, batched[user].items)
        np.testing.assert_allclose(single.scores, batched[user].scores, rtol=1e-3)


def test_artist_method_ranks_seed_artist_first_by_popularity(model):
    seed, *others = model.popularity_order.tolist()
    expected = [item for item in others if item // 5 == seed // 5 and model.user_counts[item]]
    ranker = Ranker(model)
    ((items, _),) = ranker.rank_items("artists", [make_history([seed])], 10)
    assert expected
    assert items[: len(expected)].tolist() == expected
    assert ranker.find_supporting_seeds("artists", np.array([seed]), items[:1], 3) == [[seed]]


@given(
    method=st.sampled_from(METHODS),
    seeds=st.sets(st.integers(0, N_ITEMS - 1), max_size=20),
    k=st.integers(1, 200),
    stride=st.integers(1, 9),
)
def test_ranking_is_complete_sorted_and_excludes_seeds(model, method, seeds, k, stride):
    allowed = np.arange(N_ITEMS) % stride == 0
    ((items, scores),) = Ranker(model, allowed).rank_items(method, [make_history(sorted(seeds))], k)
    eligible = set(np.flatnonzero(allowed & (model.user_counts > 0))) - seeds
    assert set(items) <= eligible
    assert len(set(items)) == len(items) == min(k, len(eligible))
    assert np.all(np.diff(scores) <= 0)


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 5)), min_size=1, max_size=30))
def test_fit_accepts_tiny_matrices(pairs):
    users, items = np.array(pairs).T
    interactions = Interactions.from_triplets(users, items, np.ones(len(pairs)), shape=(9, 6))
    model = fitting.fit_recommender(interactions, np.full(6, -1), "blend")
    (ranking,) = Ranker(model).rank_items("blend", [make_history(items[:1])], 10)
    assert set(ranking.items) == set(items) - {items[0]}
