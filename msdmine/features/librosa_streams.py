"""librosa's standard features as streams, with its default parameters. It is imported on use."""

import warnings
from functools import partial
from pkgutil import resolve_name
from types import SimpleNamespace

import numpy as np

from msdmine.core.ragged import Array
from msdmine.core.streams import AudioStream, BufferedExtractor

LIBROSA_SAMPLE_RATE, LIBROSA_HOP = 22050, 512

PITCH_CLASSES = ("C", "Cs", "D", "Ds", "E", "F", "Fs", "G", "Gs", "A", "As", "B")
_TONNETZ_AXES = ("fifth_x", "fifth_y", "minor_x", "minor_y", "major_x", "major_y")
# Octave bands in Hz, by their lower edge.
_CONTRAST_BANDS = ("0hz", "200hz", "400hz", "800hz", "1600hz", "3200hz", "6400hz")
_COLUMN_SUFFIXES = {
    "chroma_stft": PITCH_CLASSES,
    "chroma_cqt": PITCH_CLASSES,
    "chroma_cens": PITCH_CLASSES,
    "tonnetz": _TONNETZ_AXES,
    "melspectrogram": tuple(range(128)),
    "spectral_contrast": _CONTRAST_BANDS,
    "spectral_centroid": (),
    "spectral_bandwidth": (),
    "spectral_rolloff": (),
    "spectral_flatness": (),
    "poly_features": ("slope", "intercept"),
    "zero_crossing_rate": (),
    "rms": (),
    "onset_strength": (),
    "tempogram": tuple(range(384)),
}
_RATE_INDEPENDENT_FEATURES = ("spectral_flatness", "zero_crossing_rate", "rms")


def _compute_feature(name: str, samples: Array, sample_rate: int) -> Array:
    """Return the (n_frames, n_features) transpose of what librosa's function `name` returns."""
    function = resolve_name(f"librosa.{'onset' if name == 'onset_strength' else 'feature'}:{name}")
    rate_argument = {} if name in _RATE_INDEPENDENT_FEATURES else {"sr": sample_rate}
    with warnings.catch_warnings(action="ignore"):  # It warns about short and silent recordings.
        return np.atleast_2d(function(y=samples, **rate_argument)).T


LIBROSA_STREAMS = SimpleNamespace(
    {
        name: AudioStream(
            name=name,
            dtype="float32",
            column_names=tuple(f"{name}_{suffix}" for suffix in suffixes) or (name,),
            sample_rate=LIBROSA_SAMPLE_RATE,
            create_extractor=partial(BufferedExtractor, partial(_compute_feature, name)),
            validates_output=True,
        )
        for name, suffixes in _COLUMN_SUFFIXES.items()
    }
)
"""Each stream is an attribute, which a registry can reference."""
