"""Probabilistic latent semantic analysis (Hofmann, 1999) of codeword histograms, fitted by EM.

Topic weights are inferred by folding in whenever they are needed. A pass therefore stores no
per-track state, and training tracks are encoded in the same way as new tracks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from msdmine.core.dataset import Batch, Dataset, sample_keys
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.models.frames import make_silence_error

_SAMPLE_TRACKS = 4096
_MAX_SAMPLE_ITERATIONS = 200
_FOLD_IN_ITERATIONS = 30
# Gives unseen words a nonzero probability, and keeps float32 out of the slow subnormal range.
_MIN_PROBABILITY = 1e-10


@storable("topics")
@dataclass(frozen=True)
class Topics:
    """A pLSA model: each track's codeword distribution is a mixture of these topics.

    Attributes
    ----------
    words : (n_topics, n_words)
        Probability of each codeword given each topic.
    history
        Mean log-likelihood in nats per codeword, before each pass over all tracks.
    """

    words: Array
    history: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.words)

    def infer_weights(self, counts: Array) -> Array:
        """Fold in (n_tracks, n_words) `counts`. Returns (n_tracks, n_topics) probabilities."""
        counts = counts.astype(np.float32, copy=False)
        weights = np.full((len(counts), len(self)), 1 / len(self), np.float32)
        for _ in range(_FOLD_IN_ITERATIONS):
            weights = _normalize_rows(weights * (counts / (weights @ self.words) @ self.words.T))
        return weights


def fit_topics(
    dataset: Dataset,
    compute_histograms: Callable[[Batch], Array],
    n_topics: int = 32,
    *,
    seed: int = 0,
    max_iterations: int = 5,
    tolerance: float = 1e-4,
) -> Topics:
    """Fit a sample of tracks, then run up to `max_iterations` EM steps over all tracks.

    Parameters
    ----------
    compute_histograms
        Returns the (n_tracks, n_words) codeword counts of a batch.
    n_topics
        Limited to the number of non-silent tracks and to the number of codewords.
    tolerance
        Convergence threshold on the gain in mean log-likelihood, in nats per codeword.
    """
    sample = dataset.filter_tracks(sample_keys(dataset.keys, _SAMPLE_TRACKS, seed))
    counts = sample.gather(compute_histograms, title="Sampling histograms").astype(np.float32)
    counts = counts[counts.any(axis=1)]
    if len(counts) == 0:
        raise make_silence_error(dataset)
    model = Topics(_fit_sample(counts, min(n_topics, *counts.shape), seed, tolerance))
    if len(sample) == len(dataset):
        return model
    for _ in range(max_iterations):
        expected_counts, log_likelihood = dataset.reduce(
            partial(_run_e_step, model, compute_histograms),
            _merge_statistics,
            title="Fitting topics",
        )
        history = (*model.history, log_likelihood / float(expected_counts.sum()))
        model = Topics(_normalize_rows(expected_counts), history)
        if len(history) > 1 and history[-1] - history[-2] < tolerance:
            break
    return model


def _fit_sample(counts: Array, n_topics: int, seed: int, tolerance: float) -> Array:
    """Run EM jointly on topics and weights, with topics initialized near random tracks."""
    rng = np.random.default_rng(seed)
    seed_tracks = _normalize_rows(counts[rng.choice(len(counts), n_topics, replace=False)])
    marginal = _normalize_rows(counts.sum(axis=0, keepdims=True))
    topics = _normalize_rows(seed_tracks + marginal * rng.uniform(0.5, 1.5, seed_tracks.shape))
    weights = np.full((len(counts), n_topics), 1 / n_topics, np.float32)
    previous_log_likelihood, total_count = -np.inf, float(counts.sum(dtype=np.float64))
    for _ in range(_MAX_SAMPLE_ITERATIONS):
        ratios, log_likelihood = _evaluate_counts(counts, weights, topics)
        if log_likelihood - previous_log_likelihood < tolerance * total_count:
            break
        previous_log_likelihood = log_likelihood
        weights, topics = (
            _normalize_rows(weights * (ratios @ topics.T)),
            _normalize_rows(topics * (weights.T @ ratios)),
        )
    return topics


def _run_e_step(
    model: Topics, compute_histograms: Callable[[Batch], Array], batch: Batch
) -> tuple[Array, float]:
    """Return the (n_topics, n_words) expected counts of `batch`, and its log-likelihood."""
    counts = compute_histograms(batch)
    weights = model.infer_weights(counts)
    ratios, log_likelihood = _evaluate_counts(counts, weights, model.words)
    return model.words * (weights.T.astype(np.float64) @ ratios), log_likelihood


def _merge_statistics(left: tuple[Array, float], right: tuple[Array, float]) -> tuple[Array, float]:
    return left[0] + right[0], left[1] + right[1]


def _evaluate_counts(counts: Array, weights: Array, topics: Array) -> tuple[Array, float]:
    """Return `counts` divided by their model probabilities, and their log-likelihood."""
    probabilities = weights @ topics
    return counts / probabilities, float((counts * np.log(probabilities)).sum(dtype=np.float64))


def _normalize_rows(rows: Array) -> Array:
    """Scale `rows` to sum to one, as float32. A row of zeros becomes uniform."""
    rows = rows + np.float32(_MIN_PROBABILITY)
    return (rows / rows.sum(axis=1, keepdims=True)).astype(np.float32, copy=False)
