"""pLSA topics of codebook histograms, and an SVM on each track's topic weights."""

from dataclasses import dataclass

from msdmine.classifiers.histogram_svm import embed_chi_squared
from msdmine.classifiers.kernel_machine import fit_kernel_machine
from msdmine.classifiers.parameters import PlsaParameters
from msdmine.classifiers.spec import ClassifierSpec, FitResult
from msdmine.classifiers.training_set import TrainingSet
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.models.codebook import Codebook, fit_codebook
from msdmine.models.plsa import Topics, fit_topics


@storable("topic-encoder")
@dataclass(frozen=True)
class TopicEncoder:
    codebook: Codebook
    topics: Topics

    def infer_weights(self, batch: Batch) -> Array:
        """Return (n_tracks, n_topics) weights. Each row sums to 1."""
        return self.topics.infer_weights(self.codebook.compute_histograms(batch))

    def __call__(self, batch: Batch) -> Array:
        return embed_chi_squared(self.infer_weights(batch))


def fit(training_set: TrainingSet, parameters: PlsaParameters) -> FitResult:
    dataset, seed = training_set.dataset, parameters.seed
    codebook = fit_codebook(dataset, parameters.view, parameters.words, seed=seed, max_iterations=0)
    topics = fit_topics(dataset, codebook.compute_histograms, parameters.topics, seed=seed)
    machine = fit_kernel_machine(
        training_set,
        TopicEncoder(codebook, topics),
        n_landmarks=parameters.landmarks,
        loss="squared_hinge",
    )
    return FitResult((machine,))


SPEC = ClassifierSpec(fit=fit, parameters=PlsaParameters, version=3)
