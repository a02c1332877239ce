"""A hidden Markov model with one state per class and one background state shared by all clips.

As in Lee, Ellis and Loui (2010), training knows only which classes a clip contains, and locates
them by iterated realignment. The states then segment events, and kernel ridge regression
classifies each event as a whole, using its duration and envelope, which single frames lack.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from msdmine.classifiers.detectors.event_descriptors import describe_events
from msdmine.classifiers.detectors.training import (
    Clip,
    Detector,
    Event,
    find_foreground_extent,
    fit_event_classifier,
    make_detector_spec,
)
from msdmine.classifiers.ridge import KernelRidge
from msdmine.core.ragged import Array, Ragged
from msdmine.core.serialization import storable
from msdmine.models.em import MixtureSettings, fit_sample
from msdmine.models.foreground import (
    MAX_GAP_FRAMES,
    Scene,
    compute_cepstra,
    find_foreground_spans,
    find_spans,
    smooth_frames,
)
from msdmine.models.hmm import concatenate_mixtures, decode_viterbi
from msdmine.models.mixture import Mixture

_CLASS_COMPONENTS, _BACKGROUND_COMPONENTS = 4, 16
_FRAMES_PER_COMPONENT = 600
_N_REALIGNMENTS = 2
_SWITCH_COST = 9.0
_MAX_FRAME_NATS = 4.0  # Limits one frame's evidence, since adjacent frames are highly correlated.
_BACKGROUND_BIAS_NATS = 0.7  # Per frame. It assigns ambiguous frames to the background.
_PENALTY = 3e-4
_COMPRESSION_DB = 10
# Durations are in frames of 23 ms.
_CONTEXT_FRAMES = 2
_MIN_SEGMENT_FRAMES, _MAX_SEGMENT_FRAMES = 10, 200
_BOUNDARY_SPACING_FRAMES, _BOUNDARY_CONTEXT_FRAMES = 32, 20
_BOUNDARY_COST = 3.0  # In frames with a score of 1.


@storable("event-states", stored_names={"component_states": "owners"})
@dataclass(frozen=True)
class StateMixtures:
    """The emission densities of all states.

    Attributes
    ----------
    component_states : (n_components, n_classes + 1)
        The one-hot state of each component. The background is last.
    """

    mixture: Mixture
    component_states: Array

    def compute_log_odds(self, frames: Array) -> Array:
        """Return (n_frames, n_classes) log-likelihoods relative to the background's."""
        scores = np.log(self.mixture.compute_posteriors(frames) @ self.component_states + 1e-20)
        return scores[:, :-1] - scores[:, -1:]


@storable("hmm-detector", stored_names={"event_classifier": "namer"})
@dataclass(frozen=True)
class HmmDetector(Detector):
    states: StateMixtures
    event_classifier: KernelRidge

    def find_events(self, scene: Scene) -> list[Event]:
        """Split each foreground span where its segments score higher than the whole span."""
        segments_by_span, segment_scenes = [], []
        for span in self._find_spans(scene):
            span_scene = scene[span].limit_snr()
            edges = _find_boundary_candidates(span_scene.excess)
            pairs = [(a, b) for b in edges for a in edges if 0 < b - a <= _MAX_SEGMENT_FRAMES]
            segments_by_span.append([slice(span.start + a, span.start + b) for a, b in pairs])
            segment_scenes += [span_scene[a:b] for a, b in pairs]
        if not segment_scenes:
            return []
        scores = self.event_classifier.score_vectors(describe_events(segment_scenes))
        scores_by_span = Ragged.from_lengths(scores, list(map(len, segments_by_span)))
        return [
            event
            for segments, segment_scores in zip(segments_by_span, scores_by_span, strict=True)
            for event in _select_segments(segments, segment_scores)
        ]

    def score_scene(self, scene: Scene) -> Array:
        spans = self._find_spans(scene) or [find_foreground_extent(scene)]
        vectors = describe_events([scene[span] for span in spans])
        scores = self.event_classifier.score_vectors(vectors)
        return np.average(scores, axis=0, weights=[span.stop - span.start for span in spans])

    def _find_spans(self, scene: Scene) -> list[slice]:
        log_odds = self.states.compute_log_odds(_compute_frames(scene))
        return _find_event_spans(_align_frames(log_odds.max(axis=1, keepdims=True)) == 0)


def fit_clips(clips: Sequence[Clip], seed: int) -> HmmDetector:
    frames = Ragged.from_arrays([_compute_frames(clip.scene) for clip in clips])
    n_classes = len(clips[0].targets)
    # Initially a class gets all foreground frames of its clips. The background gets the other
    # frames, and every frame of an untrimmed clip, so that it can absorb sounds that the clips
    # of all classes contain.
    assignments = np.zeros((len(frames.values), n_classes + 1), bool)
    clip_assignments = Ragged.from_lengths(assignments, frames.lengths)
    for clip, mask in zip(clips, clip_assignments, strict=True):
        mask[:, -1] = clip.background_candidates
        for span in find_foreground_spans(clip.scene.excess):
            mask[span, :-1] = clip.targets
    for _ in range(_N_REALIGNMENTS):
        states = _fit_states(frames.values, assignments, seed)
        paths = list(map(_align_clip, clips, map(states.compute_log_odds, frames), strict=True))
        assignments = np.eye(n_classes + 1, dtype=bool)[np.concatenate(paths)]
        assignments[:, -1] &= np.concatenate(list(map(_mask_background, clips, paths, strict=True)))

    events, class_indices = [], []
    for clip, path in zip(clips, paths, strict=True):
        for class_index in np.flatnonzero(clip.targets):
            spans = _find_event_spans(path == class_index) or [find_foreground_extent(clip.scene)]
            events.append(clip.scene[max(spans, key=lambda span: span.stop - span.start)])
            class_indices.append(class_index)
    targets = np.eye(n_classes)[class_indices]
    event_classifier = fit_event_classifier(describe_events(events), targets, _PENALTY, seed)
    return HmmDetector(_fit_states(frames.values, assignments, seed), event_classifier)


def _select_segments(segments: Sequence[slice], scores: Array) -> list[Event]:
    """Return the best partition of a span into `segments`, which are sorted by their stop."""
    best: dict[int, tuple[float, list[Event]]] = {segments[0].start: (0, [])}
    for segment, class_scores in zip(segments, scores, strict=True):
        class_index, (total, events) = int(class_scores.argmax()), best[segment.start]
        total += class_scores[class_index] * (segment.stop - segment.start) - _BOUNDARY_COST
        if segment.stop not in best or total > best[segment.stop][0]:
            if events and events[-1].class_index == class_index:
                segment, events = slice(events[-1].span.start, segment.stop), events[:-1]
            best[segment.stop] = total, [*events, Event(segment, class_index, class_scores)]
    return best[segments[-1].stop][1]


def _find_event_spans(mask: Array) -> list[slice]:
    """Bridge short gaps, and trim the frames that feature smoothing added at each end."""
    return [
        slice(span.start + _CONTEXT_FRAMES, span.stop - _CONTEXT_FRAMES)
        if span.stop - span.start > 3 * _CONTEXT_FRAMES
        else span
        for span in find_spans(mask, MAX_GAP_FRAMES)
    ]


def _find_boundary_candidates(excess: Array) -> list[int]:
    """Return both ends, and about once per second the frame of the largest spectral change."""
    n_frames = len(excess)
    if n_frames < 3 * _MIN_SEGMENT_FRAMES:
        return [0, n_frames]
    cepstra = compute_cepstra(np.arcsinh(excess / _COMPRESSION_DB), 8)
    sums = np.cumsum(cepstra, axis=0, dtype=np.float64)
    frames = np.arange(_MIN_SEGMENT_FRAMES, n_frames - _MIN_SEGMENT_FRAMES)
    starts = np.maximum(frames - _BOUNDARY_CONTEXT_FRAMES, 0)
    stops = np.minimum(frames + _BOUNDARY_CONTEXT_FRAMES, n_frames - 1)
    changes = (sums[stops] - sums[frames]) / (stops - frames)[:, None]
    changes -= (sums[frames] - sums[starts]) / (frames - starts)[:, None]
    novelty = np.vecdot(changes, changes)
    windows = np.array_split(np.arange(len(frames)), len(frames) // _BOUNDARY_SPACING_FRAMES + 1)
    return [0, *(int(frames[rows[novelty[rows].argmax()]]) + 1 for rows in windows), n_frames]


def _align_clip(clip: Clip, log_odds: Array) -> Array:
    """Align a clip with its classes. A frame that all other classes also explain is background."""
    if not (clip.is_trimmed or clip.targets.all()):
        log_odds = log_odds - np.maximum(log_odds[:, ~clip.targets].min(axis=1, keepdims=True), 0)
    return _align_frames(np.where(clip.targets, log_odds, -np.inf))


def _mask_background(clip: Clip, path: Array) -> Array:
    """Return the mask of reliable background frames, which excludes the decay around events."""
    is_event = (path < len(clip.targets)).astype(np.float32)
    is_near_event = smooth_frames(is_event, 2 * MAX_GAP_FRAMES + 1) > 1e-3
    return clip.background_candidates & (clip.is_trimmed | ~is_near_event)


def _compute_frames(scene: Scene) -> Array:
    """Return cepstra of the excess level, compressed to reduce their dependence on the SNR."""
    frames = smooth_frames(compute_cepstra(np.arcsinh(scene.excess / _COMPRESSION_DB), 10), 3)
    return np.hstack([frames, smooth_frames(frames[:, :3], 11)])


def _align_frames(log_odds: Array) -> Array:
    """Return each frame's column of `log_odds`, or the number of columns for the background."""
    scores = np.zeros((len(log_odds), log_odds.shape[1] + 1), np.float32)
    clipped = np.clip(log_odds - _BACKGROUND_BIAS_NATS, -_MAX_FRAME_NATS, _MAX_FRAME_NATS)
    scores[:, :-1] = np.where(log_odds > -np.inf, clipped, log_odds)
    return decode_viterbi(scores, _SWITCH_COST)


def _fit_states(frames: Array, assignments: Array, seed: int) -> StateMixtures:
    """Fit one mixture per column of the (n_frames, n_states) mask `assignments`."""
    n_states = assignments.shape[1]
    states, mixtures = np.flatnonzero(assignments.any(axis=0)), []
    for state in states:
        max_components = _BACKGROUND_COMPONENTS if state == n_states - 1 else _CLASS_COMPONENTS
        rows = np.flatnonzero(assignments[:, state])
        sample = frames[rows[:: len(rows) // (max_components * _FRAMES_PER_COMPONENT) + 1]]
        n_components = min(max_components, len(rows) // 32 + 1)
        settings = MixtureSettings(n_components, tolerance=0.03, ridge=1e-4, seed=seed)
        mixtures.append(fit_sample(sample, settings).mixture)
    return StateMixtures(*concatenate_mixtures(mixtures, states, n_states))


SPEC = make_detector_spec(fit_clips, version=3)
