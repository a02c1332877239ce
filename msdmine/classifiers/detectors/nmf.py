"""Events as spectrogram patches with sparse activations, after Cotton and Ellis (2011).

Patches are fitted per class. A foreground span is decomposed over the patches of all classes, and
classified by each patch's fraction of the activation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from msdmine.classifiers.detectors.training import (
    Clip,
    SpanDetector,
    find_foreground_extent,
    fit_event_classifier,
    make_detector_spec,
)
from msdmine.classifiers.ridge import KernelRidge
from msdmine.core.ragged import Array, Ragged
from msdmine.core.serialization import storable
from msdmine.models.foreground import N_BANDS, Scene
from msdmine.models.nmf import fit_patches, infer_activations

_PATCHES_PER_CLASS = 4
_PATCH_FRAMES = 12  # 280 ms.
_MAX_PATCHES = 128
_SPARSITY = 0.05
_FIT_ITERATIONS, _INFERENCE_ITERATIONS = 30, 12
_MAX_FRAMES_PER_CLASS = 3000
_BLOCK_FRAMES = 2048
_PENALTY = 1e-3


@storable("nmf-detector", stored_names={"event_classifier": "namer"})
@dataclass(frozen=True)
class NmfDetector(SpanDetector):
    patches: Array
    event_classifier: KernelRidge

    def score_events(self, scenes: Sequence[Scene]) -> Array:
        return self.event_classifier.score_vectors(_describe_activations(scenes, self.patches))


def fit_clips(clips: Sequence[Clip], seed: int) -> NmfDetector:
    scenes = [clip.scene[find_foreground_extent(clip.scene)] for clip in clips]
    targets = np.array([clip.targets for clip in clips])
    rng = np.random.default_rng(seed)
    n_patches = min(_PATCHES_PER_CLASS, _MAX_PATCHES // targets.shape[1] + 1)
    class_patches = []
    for class_mask in targets.T[targets.any(axis=0)]:
        indices = rng.permutation(np.flatnonzero(class_mask))
        frames = np.concatenate([_normalize_excess(scenes[index]) for index in indices])
        class_patches.append(
            fit_patches(
                frames[:_MAX_FRAMES_PER_CLASS],
                n_patches,
                _PATCH_FRAMES,
                sparsity=_SPARSITY,
                n_iterations=_FIT_ITERATIONS,
                seed=seed,
            )
        )
    patches = np.concatenate(class_patches)
    vectors = _describe_activations(scenes, patches)
    return NmfDetector(patches, fit_event_classifier(vectors, targets, _PENALTY, seed))


def _normalize_excess(scene: Scene) -> Array:
    """Return the excess level at a fixed mean, zero-padded so that no patch spans two scenes."""
    excess = np.maximum(scene.excess - 1, 0)
    excess = (excess[:, ::2] + excess[:, 1::2]) / (excess.mean() + 1e-3)
    return np.concatenate([np.zeros((_PATCH_FRAMES - 1, N_BANDS // 2), np.float32), excess])


def _describe_activations(scenes: Sequence[Scene], patches: Array) -> Array:
    """Describe each scene by its patch fractions, its duration and its sparsity in time."""
    inputs = Ragged.from_arrays([_normalize_excess(scene) for scene in scenes])
    vectors = []
    for block_index in np.unique(inputs.starts // _BLOCK_FRAMES):
        block = inputs.take(inputs.starts // _BLOCK_FRAMES == block_index)
        block_activations = infer_activations(
            block.pack(), patches, sparsity=_SPARSITY, n_iterations=_INFERENCE_ITERATIONS
        )
        for activations in Ragged.from_lengths(block_activations, block.lengths):
            fractions = activations / activations.sum()
            by_frame = fractions.sum(axis=1)
            temporal = np.log([len(fractions), by_frame @ by_frame, by_frame.max()])
            vectors.append(np.concatenate([np.sqrt(fractions.sum(axis=0)), temporal]))
    return np.array(vectors, np.float32)


SPEC = make_detector_spec(fit_clips, version=3)
