"""The main stages of `mine --method gmm`, written with h5py, scikit-learn and joblib.

Files are read once and every stage uses all cores. Mixtures are initialized on a sample, as in
msdmine, and the codebook is fitted on mini-batches of a sample. Frames are float32, except in the
mixtures, whose variances become negative on a million float32 frames.

Usage: SONGS LABELS COMPONENTS WORDS SAMPLE_SIZE OUTPUT
"""

import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors

from benchmarks.mixture_baselines import fit_in_stages

_CODEBOOK_STRIDE = 32  # Each mini-batch costs scikit-learn a pass over the weights of all rows.
_SONG_BATCH_SIZE = 32


def read_song(path: Path) -> tuple[str, np.ndarray]:
    with h5py.File(path) as file:
        timbre = file["analysis/segments_timbre"][:].astype(np.float32)
        track_id = file["analysis/songs"][0]["track_id"].decode()
    return track_id, timbre[timbre[:, 0] > 0]  # A component would collapse onto the silence row.


def describe_songs(
    songs: list[np.ndarray], mixtures: list[GaussianMixture], codebook: MiniBatchKMeans
) -> tuple[np.ndarray, np.ndarray]:
    """Return each song's predicted class index and codeword histogram."""
    frames, starts = np.concatenate(songs), np.cumsum([0, *map(len, songs)])[:-1]
    scores = [np.add.reduceat(mixture.score_samples(frames), starts) for mixture in mixtures]
    song_words = np.split(codebook.predict(frames), starts[1:])
    counts = [np.bincount(words, minlength=codebook.n_clusters) for words in song_words]
    return np.argmax(scores, axis=0), np.array(counts)


def main(
    directory: str, labels: str, components: str, words: str, sample_size: str, output: str
) -> None:
    paths = sorted(Path(directory).rglob("*.h5"))
    track_ids, songs = zip(*Parallel(n_jobs=-1)(map(delayed(read_song), paths)), strict=True)
    genres = pd.read_csv(labels, index_col="track_id").genre.reindex(track_ids).to_numpy()
    classes = pd.Series(genres).value_counts().index  # Largest first, to balance the cores.
    mixture = GaussianMixture(
        int(components), covariance_type="diag", reg_covar=0.1, random_state=0
    )
    class_frames = (
        np.concatenate([songs[row] for row in np.flatnonzero(genres == genre)], dtype=np.float64)
        for genre in classes
    )
    parallel = Parallel(n_jobs=-1, batch_size=1)  # Batches of long tasks would leave a core idle.
    mixtures = parallel(
        delayed(fit_in_stages)(clone(mixture), frames, int(sample_size)) for frames in class_frames
    )
    codebook = MiniBatchKMeans(int(words), batch_size=4096, random_state=0)
    codebook.fit(np.concatenate([song[::_CODEBOOK_STRIDE] for song in songs]))
    parts = parallel(
        delayed(describe_songs)(list(songs[start : start + _SONG_BATCH_SIZE]), mixtures, codebook)
        for start in range(0, len(songs), _SONG_BATCH_SIZE)
    )
    class_indices, counts = map(np.concatenate, zip(*parts, strict=True))
    vectors = np.sqrt(counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
    NearestNeighbors().fit(vectors)
    clusters = KMeans(20, random_state=0).fit_predict(vectors)
    columns = {"baseline_genre": classes[class_indices], "baseline_cluster": clusters}
    pd.DataFrame({"track_id": track_ids, **columns}).to_csv(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
