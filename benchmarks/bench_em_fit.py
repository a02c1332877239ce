"""A complete `GaussianMixture.fit`, against scikit-learn with and without subsampling."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import mixture

import msdmine
from benchmarks.harness import Config, time_call
from benchmarks.mixture_baselines import fit_in_stages, fit_on_sample
from benchmarks.results import Row, Table
from benchmarks.song_files import load_timbre_frames
from msdmine.core.ragged import Array
from msdmine.models import em

# Another seed changes either held-out log-likelihood by about this many nats per frame.
_LIKELIHOOD_TOLERANCE = 0.02


def run(config: Config) -> Iterator[Table]:
    n_songs, n_components, n_frames = config.select_size((4, 1, 64_000), (900, 64, 8_000_000))
    timbre, origin = load_timbre_frames(config, n_songs)
    all_frames = _resample_frames(timbre, n_frames, seed=1)
    test_frames = _resample_frames(timbre, n_frames // 40, seed=2)
    sample_size = em.get_sample_size(em.MixtureSettings(n_components))

    def measure_fit(estimator: type, fit: Callable[..., Any], frames: Array) -> tuple[float, float]:
        model = estimator(n_components, covariance_type="diag", random_state=0)
        return time_call(partial(fit, model, frames))[0], model.score(test_frames)

    measure_msdmine = partial(measure_fit, msdmine.GaussianMixture, msdmine.GaussianMixture.fit)
    measure_msdmine(test_frames[:1000])  # Compile the kernels.
    sample_fit = {"scikit-learn, sample only": partial(fit_on_sample, sample_size=sample_size)}
    staged_fit = {"scikit-learn, same schedule": partial(fit_in_stages, sample_size=sample_size)}
    plain_fit = {"scikit-learn, no subsampling": mixture.GaussianMixture.fit}
    rows = []
    # scikit-learn keeps several (n_frames, n_components) matrices: 2 GB each at the larger size.
    for frames, fits in (
        (all_frames[: n_frames // 16], staged_fit | sample_fit | plain_fit),
        (all_frames, staged_fit | sample_fit if config.is_large else sample_fit),
    ):
        seconds, score = measure_msdmine(frames)
        baseline_times_s, baseline_scores = {}, {}
        for name, fit in fits.items():
            baseline_times_s[name], baseline_scores[name] = measure_fit(
                mixture.GaussianMixture, fit, frames
            )
        assert score > max(baseline_scores.values()) - _LIKELIHOOD_TOLERANCE, baseline_scores
        rows += [
            Row(f"Fit {len(frames):,} frames", seconds, "s", baseline_times_s),
            Row("Its held-out log-likelihood, nats per frame", score, "", baseline_scores),
        ]
    caption = (
        f"{n_components} diagonal components on one core. The input is {origin} MSD timbre, drawn "
        f"with replacement, plus noise. msdmine fits a sample of {sample_size:,} frames, then "
        'iterates on all frames. "Same schedule" does both; "sample only" stops after the sample.'
    )
    yield Table("speed", caption, rows)


def _resample_frames(timbre: Array, count: int, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    frames = rng.standard_normal((count, timbre.shape[1]), np.float32)
    frames *= 0.1 * timbre.std(axis=0)
    frames += timbre.take(rng.integers(len(timbre), size=count), axis=0)
    return frames
