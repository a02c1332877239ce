"""One Gaussian per track, a KL-divergence kernel, and an SVM (Mandel and Ellis, 2005)."""

from dataclasses import dataclass

import numpy as np

from msdmine.classifiers.gmm import fit_background
from msdmine.classifiers.kernel_machine import fit_kernel_machine
from msdmine.classifiers.parameters import GaussianSvmParameters
from msdmine.classifiers.spec import ClassifierSpec, FitResult
from msdmine.classifiers.training_set import TrainingSet
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.models.em import MixtureSettings
from msdmine.models.frames import FrameView
from msdmine.models.mixture import Mixture

_RIDGE = 0.01  # As a fraction of each feature's variance over all tracks.


@storable("gaussian-encoder")
@dataclass(frozen=True)
class GaussianEncoder:
    """Encodes a track's Gaussian as natural parameters and expected statistics, for `Kernel`.

    `overall` is one Gaussian of all tracks, which sets the scale of each feature.
    """

    view: FrameView
    overall: Mixture

    def __call__(self, batch: Batch) -> Array:
        statistics = self.overall.compute_track_statistics(self.view(batch))
        counts, scales = np.maximum(statistics.counts, 1), np.sqrt(self.overall.variances[0])
        means = statistics.sums[:, 0] / counts / scales
        squares = statistics.squares[:, 0] / counts[:, None] / np.outer(scales, scales)
        squares += _RIDGE * np.eye(len(scales))
        precisions = np.linalg.inv(squares - means[:, :, None] * means[:, None])
        rows, columns = np.triu_indices(len(scales))
        quadratic = precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1)
        linear = np.vecdot(precisions, means[:, None])
        return np.hstack([linear, quadratic, means, squares[:, rows, columns]], dtype=np.float32)


def fit(training_set: TrainingSet, parameters: GaussianSvmParameters) -> FitResult:
    settings = MixtureSettings(1, "full", iterations=0, seed=parameters.seed)
    landmarks = training_set.sample_tracks(parameters.landmarks)
    overall = fit_background(landmarks, parameters.view, settings).mixture
    machine = fit_kernel_machine(
        training_set,
        GaussianEncoder(parameters.view, overall),
        n_landmarks=parameters.landmarks,
        loss="squared_hinge",
        is_divergence=True,
    )
    return FitResult((machine,))


SPEC = ClassifierSpec(fit=fit, parameters=GaussianSvmParameters, version=3)
