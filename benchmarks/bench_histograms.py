"""Codeword histograms and codebook fitting, against scikit-learn, faiss and dask-ml."""

from collections.abc import Iterator
from functools import partial

import dask.array
import dask_ml.cluster
import faiss
import numpy as np
from sklearn.cluster import KMeans

from benchmarks.harness import Config, measure_blas_rate, time_call
from benchmarks.results import Row, Table
from benchmarks.song_files import prepare_songs
from msdmine.core.dataset import Dataset
from msdmine.core.ragged import Array
from msdmine.models.codebook import Codebook, fit_codebook
from msdmine.models.frames import FrameView


def run(config: Config) -> Iterator[Table]:
    n_songs, n_words = config.select_size((5, 16), (500, 512))
    directory, origin = prepare_songs(config, n_songs)
    collection = config.create_collection("collection", workers=0)
    collection.ingest(directory)
    faiss.omp_set_num_threads(1)
    with collection.open_context() as context:
        dataset, view = context.get_dataset(), FrameView()
        fit_s, codebook = time_call(lambda: fit_codebook(dataset, view, n_words), repeats=2)
        frames = np.concatenate([view(batch).pack() for batch in dataset.batches]) / codebook.scale
        rows = [
            *_measure_histograms(dataset, codebook, frames),
            *_compare_fits(fit_s, codebook, frames),
        ]
    caption = (
        f"{len(frames):,} frames of {origin} MSD timbre, on one core. msdmine reads the store. The "
        "baselines start from scaled frames in memory, and only assign codewords. Every fit "
        "subsamples the frames."
    )
    yield Table("speed", caption, rows)


def _measure_histograms(dataset: Dataset, codebook: Codebook, frames: Array) -> Iterator[Row]:
    centroids = codebook.centroids.astype(np.float32)
    model = KMeans(len(centroids), init=centroids, n_init=1, max_iter=1).fit(centroids)
    seconds, counts = time_call(
        lambda: dataset.gather(codebook.compute_histograms, title=""), repeats=5
    )
    quantizers = {
        "scikit-learn": partial(model.predict, frames),
        "faiss": lambda: faiss.knn(frames, centroids, 1)[1][:, 0],
    }
    baselines = {}
    for name, quantize in quantizers.items():
        baseline_s, words = time_call(quantize, repeats=3)
        errors = np.abs(np.bincount(words, minlength=len(centroids)) - counts.sum(axis=0))
        assert errors.sum() < 1e-3 * len(frames), name  # Rounding decides near ties.
        baselines[name] = len(frames) / baseline_s / 1e6
    label = f"Histograms of {len(centroids)} codewords"
    yield Row(label, len(frames) / seconds / 1e6, "M frames/s", baselines)
    efficiency = len(frames) * centroids.size / seconds / measure_blas_rate()
    yield Row("Their multiply-add rate, relative to BLAS on large matrices", 100 * efficiency, "%")


def _compare_fits(fit_s: float, codebook: Codebook, frames: Array) -> Iterator[Row]:
    def compute_distortion(centroids: Array) -> float:
        return float(faiss.knn(frames, np.float32(centroids), 1)[0].mean())

    times_s, distortions = {}, {}
    for name, fit in {"faiss": _fit_faiss, "dask-ml": _fit_dask_ml}.items():
        times_s[name], centroids = time_call(partial(fit, frames, len(codebook)), repeats=2)
        distortions[name] = compute_distortion(centroids)
    distortion = compute_distortion(codebook.centroids)
    assert distortion < 1.02 * min(distortions.values()), (distortion, distortions)
    yield Row(f"Fit a codebook of {len(codebook)} codewords", fit_s, "s", times_s)
    yield Row("Its mean squared quantization error", distortion, "", distortions)


def _fit_faiss(frames: Array, n_words: int) -> Array:
    model = faiss.Kmeans(frames.shape[1], n_words)
    model.train(frames)
    return model.centroids


def _fit_dask_ml(frames: Array, n_words: int) -> Array:
    """Use faiss's defaults: random initialization, 25 iterations and 256 frames per codeword."""
    rows = np.random.default_rng(0).permutation(len(frames))[: 256 * n_words]
    sample = dask.array.from_array(frames[rows], chunks=(8192, -1))
    model = dask_ml.cluster.KMeans(n_words, init=frames[rows[:n_words]], max_iter=25)
    with dask.config.set(scheduler="synchronous"):
        return model.fit(sample).cluster_centers_
