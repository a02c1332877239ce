"""Hidden Markov models with Gaussian mixture emissions."""

from collections.abc import Sequence

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array
from msdmine.models.mixture import Mixture


def concatenate_mixtures(
    mixtures: Sequence[Mixture], states: Array, n_states: int
) -> tuple[Mixture, Array]:
    """Combine `mixtures` with equal priors, so that one kernel call scores all of them.

    Also returns the (n_components, n_states) indicator matrix that sums component posteriors by
    state, where `mixtures[i]` belongs to `states[i]`.
    """
    combined = Mixture(
        np.concatenate([mixture.weights for mixture in mixtures]) / len(mixtures),
        np.concatenate([mixture.means for mixture in mixtures]),
        np.concatenate([mixture.covariances for mixture in mixtures]),
    )
    component_states = np.repeat(states, list(map(len, mixtures)))
    return combined, np.eye(n_states, dtype=np.float32)[component_states]


def decode_viterbi(log_likelihoods: Array, switch_cost: float) -> Array:
    """Return the most probable state sequence for (n_frames, n_states) `log_likelihoods`.

    Every state change costs `switch_cost` nats, so the work per frame is linear in `n_states`.
    """
    path = np.empty(len(log_likelihoods), np.int64)
    _fill_viterbi_path(np.ascontiguousarray(log_likelihoods, np.float32), float(switch_cost), path)
    return path


def find_runs(values: Array) -> tuple[Array, Array, Array]:
    """Run-length encode `values`: return the start, stop and value of each run."""
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    edges = np.concatenate([[0], changes, [len(values)]]) if len(values) else np.zeros(1, np.int64)
    return edges[:-1], edges[1:], values[edges[:-1]]


@kernel
def _fill_viterbi_path(log_likelihoods: Array, switch_cost: float, path: Array) -> None:
    n_frames, n_states = log_likelihoods.shape
    scores, is_self_transition = np.zeros(n_states), np.empty((n_frames, n_states), np.bool_)
    best_state = np.int64(0)
    for frame in range(n_frames):
        switch_score = scores[best_state] - switch_cost
        for state in range(n_states):
            is_self_transition[frame, state] = scores[state] >= switch_score
            scores[state] = max(scores[state], switch_score) + log_likelihoods[frame, state]
        best_state = path[frame] = scores.argmax()
    # A switch always comes from the previous frame's best state, which `path` already holds.
    for frame in range(n_frames - 1, 0, -1):
        if is_self_transition[frame, path[frame]]:
            path[frame - 1] = path[frame]
