"""Quality of the default neighbor lists, against Musly and one Gaussian per track.

The real data is `emotify` (one directory per genre, with artist tags) and `msd/songs`.
"""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from benchmarks.harness import Config
from benchmarks.results import Row, Table, skip_baseline
from benchmarks.song_files import prepare_songs
from msdmine.core.ragged import Array
from msdmine.evaluation.neighbors import NeighborQuality, evaluate_neighbors
from tests.support.lossy_copies import CAN_ENCODE, measure_copy_recall
from tests.support.recordings import WESNOTH, read_samples

_LOSSY_ENCODINGS = {"MP3": ("mp3", 64), "AAC": ("m4a", 48), "Opus": ("opus", 24)}


def run(config: Config) -> Iterator[Table]:
    songs, origin = prepare_songs(config, config.select_size(80, 400), segments=200)
    rows = list(_evaluate_source(config, songs, f"{origin} MSD songs", has_audio=False))
    if directory := config.find_data("emotify"):
        rows += _evaluate_source(config, directory, "Emotify clips", has_audio=True)
    caption = (
        "Default options; no method sees metadata. The Gaussian baseline fits one full Gaussian to "
        "each track's timbre or MFCCs, and ranks by mutual proximity of KL divergences."
    )
    yield Table("accuracy", caption, rows)
    if CAN_ENCODE and not config.is_tiny:
        rows = []
        for name, (extension, kbps) in _LOSSY_ENCODINGS.items():
            recall = measure_copy_recall(WESNOTH, extension, kbps, config.temp_directory)
            rows.append(Row(f"{name} at {kbps} kbit/s", 100 * recall, "%"))
        caption = (
            "Lossy stereo copies of 30 s excerpts of Debian's `wesnoth-1.16-music` whose nearest "
            "track is their original."
        )
        yield Table("copies", caption, rows, "Encoding")


def _evaluate_source(config: Config, source: Path, name: str, *, has_audio: bool) -> Iterator[Row]:
    collection = config.create_collection(f"{source.name}.msdmine")
    collection.ingest(source)
    scores = collection.evaluate("similar", label="folder" if has_audio else "genre")["methods"][0]
    tracks = collection.tracks()
    artists = tracks["artist" if has_audio else "artist_id"].factorize()[0]
    classes = tracks["folder"].factorize()[0] if has_audio else np.full(len(tracks), -1)
    similarities, skipped = {}, {}
    if has_audio and find_spec("pymusly"):
        similarities["Musly"] = _compute_musly_similarities(tracks["source"])
    elif has_audio:
        skipped = skip_baseline("Musly", "pymusly")
    frames = [collection.frames(track_id).astype(float) for track_id in tracks["track_id"]]
    distances = np.log1p(_compute_divergences(frames))
    similarities["One Gaussian per track"] = _compute_mutual_proximity(distances)
    qualities = {
        baseline: evaluate_neighbors(matrix.__getitem__, artists, classes)
        for baseline, matrix in similarities.items()
    }

    def get_baselines(metric: Callable[[NeighborQuality], float]) -> dict[str, float | None]:
        return {baseline: metric(quality) for baseline, quality in qualities.items()} | skipped

    inputs = f"{len(tracks):,} {name}"
    baselines = get_baselines(lambda quality: np.nanmean(quality.artist_precision))
    label = f"Same-artist neighbors of {inputs}: mean average precision"
    yield Row(label, scores["map"], "", baselines, key="Emotify" if has_audio else "")
    if has_audio:
        baselines = get_baselines(lambda quality: np.nanmean(quality.label_precision))
        label = f"Same-genre neighbors of {inputs}, by other artists: precision@10"
        yield Row(label, scores["precision"], "", baselines)
    baselines = get_baselines(lambda quality: 100 * quality.hubness.orphan_fraction)
    yield Row(f"Fraction of {inputs} in no top 10", 100 * scores["orphans"], "%", baselines)


def _compute_divergences(tracks: list[Array]) -> Array:
    """Return the symmetric Kullback-Leibler divergences between one full Gaussian per track."""
    means = np.array([frames.mean(axis=0) for frames in tracks])
    covariances = np.array([np.cov(frames.T) for frames in tracks]) + 0.1 * np.eye(means.shape[1])
    precisions = np.linalg.inv(covariances)
    moments = covariances + means[:, :, None] * means[:, None]
    scaled_means = np.einsum("nij,nj->ni", precisions, means)
    directed = precisions.reshape(len(tracks), -1) @ moments.reshape(len(tracks), -1).T
    directed += np.vecdot(scaled_means, means)[:, None] - 2 * scaled_means @ means.T
    directed -= means.shape[1]
    return np.maximum(directed + directed.T, 0) / 2


def _compute_mutual_proximity(distances: Array) -> Array:
    """Return the logarithm of the Gaussian form of mutual proximity (Schnitzer et al.)."""
    off_diagonal = np.ma.masked_array(distances, np.eye(len(distances), dtype=bool))
    means, stds = off_diagonal.mean(axis=1).data, off_diagonal.std(axis=1).data
    log_survival = log_ndtr((means[:, None] - distances) / stds[:, None])
    return log_survival + log_survival.T


def _compute_musly_similarities(paths: pd.Series) -> Array:
    import pymusly

    jukebox = pymusly.MuslyJukebox(decoder="none")
    tracks = [jukebox.track_from_audiodata(read_samples(Path(p), 22050).tolist()) for p in paths]
    jukebox.set_style(tracks)
    entries = list(zip(jukebox.add_tracks(tracks), tracks, strict=True))
    return -np.array([jukebox.compute_similarity(seed, entries) for seed in entries])
