"""Codebook histograms, a chi-squared or KL-divergence kernel, and an SVM."""

from dataclasses import dataclass

import numpy as np

from msdmine.classifiers.kernel_machine import fit_kernel_machine
from msdmine.classifiers.parameters import HistogramSvmParameters
from msdmine.classifiers.spec import ClassifierSpec, FitResult
from msdmine.classifiers.training_set import TrainingSet
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.models.codebook import Codebook, fit_codebook

_PSEUDO_COUNT = 0.1  # Added to every bin, because an empty one makes the divergence infinite.
_FREQUENCY_STEP = 0.7
_N_FREQUENCIES = 3


@storable("histogram-encoder")
@dataclass(frozen=True)
class HistogramEncoder:
    """Encodes a track's histogram so that `Kernel` computes `distance` between two of them."""

    codebook: Codebook
    distance: str

    def __call__(self, batch: Batch) -> Array:
        counts = self.codebook.compute_histograms(batch)
        if self.distance == "chi2":
            return embed_chi_squared(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
        counts += _PSEUDO_COUNT
        probabilities = counts / counts.sum(axis=1, keepdims=True)
        return np.hstack([np.log(probabilities), probabilities])


def embed_chi_squared(probabilities: Array) -> Array:
    """Return vectors whose squared distance approximates the sum of (p - q)**2 / (p + q).

    The map samples the kernel's spectrum (Vedaldi and Zisserman, 2012).
    """
    roots, logarithms = np.sqrt(probabilities), np.log(np.maximum(probabilities, 1e-12))
    parts = [roots * _FREQUENCY_STEP**0.5]
    for frequency in _FREQUENCY_STEP * np.arange(1, _N_FREQUENCIES, dtype=np.float32):
        amplitudes = roots * np.sqrt(2 * _FREQUENCY_STEP / np.cosh(np.pi * frequency))
        phases = frequency * logarithms
        parts += [amplitudes * np.cos(phases), amplitudes * np.sin(phases)]
    return np.hstack(parts)


def fit(training_set: TrainingSet, parameters: HistogramSvmParameters) -> FitResult:
    codebook = fit_codebook(
        training_set.sample,
        parameters.view,
        parameters.words,
        seed=parameters.seed,
        max_iterations=0,
    )
    machine = fit_kernel_machine(
        training_set,
        HistogramEncoder(codebook, parameters.distance),
        n_landmarks=parameters.landmarks,
        loss="squared_hinge",
        is_divergence=parameters.distance == "kl",
    )
    return FitResult((machine,))


SPEC = ClassifierSpec(fit=fit, parameters=HistogramSvmParameters, version=3)
