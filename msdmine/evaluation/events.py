"""Metrics of sound event detection (Mesaros, Heittola and Virtanen, 2016).

An event is a mapping with `label`, and `onset` and `offset` in seconds. Counts are summed over
recordings and classes, so every metric is a micro-average.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any, Self

type Events = Sequence[Mapping[str, Any]]

_EPSILON = 1e-9


@dataclass(frozen=True)
class DetectionCounts:
    """Counts of events, or of (segment, label) pairs.

    `n_errors` is the sum of substitutions, deletions and insertions.
    """

    n_reference: int = 0
    n_detected: int = 0
    n_correct: int = 0
    n_errors: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def precision(self) -> float | None:
        return self.n_correct / self.n_detected if self.n_detected else None

    @property
    def recall(self) -> float | None:
        return self.n_correct / self.n_reference if self.n_reference else None

    @property
    def f_measure(self) -> float | None:
        total = self.n_reference + self.n_detected
        return 2 * self.n_correct / total if total else None

    @property
    def error_rate(self) -> float | None:
        return self.n_errors / self.n_reference if self.n_reference else None


def count_segment_matches(
    reference: Events, detected: Events, *, segment_s: float = 1.0
) -> DetectionCounts:
    """Compare the labels that are active in each segment of `segment_s` seconds."""
    expected = _find_active_labels(reference, segment_s)
    actual = _find_active_labels(detected, segment_s)
    deletions = Counter(segment for segment, _ in expected - actual)
    insertions = Counter(segment for segment, _ in actual - expected)
    # A deletion and an insertion in the same segment count as one substitution.
    n_errors = (deletions | insertions).total()
    return DetectionCounts(len(expected), len(actual), len(expected & actual), n_errors)


def count_event_matches(
    reference: Events, detected: Events, *, collar_s: float = 0.2
) -> DetectionCounts:
    """Match events of one label whose onsets are within `collar_s`. There are no substitutions."""
    expected, actual = _group_onsets(reference), _group_onsets(detected)
    n_correct = sum(_count_matches(expected[label], actual[label], collar_s) for label in expected)
    n_errors = len(reference) + len(detected) - 2 * n_correct
    return DetectionCounts(len(reference), len(detected), n_correct, n_errors)


def _find_active_labels(events: Events, segment_s: float) -> set[tuple[int, str]]:
    return {
        (segment, event["label"])
        for event in events
        for segment in range(
            math.floor(event["onset"] / segment_s + _EPSILON),
            math.ceil(event["offset"] / segment_s - _EPSILON),
        )
    }


def _group_onsets(events: Events) -> defaultdict[str, list[float]]:
    onsets = defaultdict(list)
    for event in sorted(events, key=lambda event: event["onset"]):
        onsets[event["label"]].append(event["onset"])
    return onsets


def _count_matches(first: list[float], second: list[float], collar_s: float) -> int:
    """Return the size of a maximum matching of sorted onsets. Greedy matching is optimal in 1-D."""
    i = j = n_matches = 0
    while i < len(first) and j < len(second):
        if abs(first[i] - second[j]) <= collar_s + _EPSILON:
            i, j, n_matches = i + 1, j + 1, n_matches + 1
        elif first[i] < second[j]:
            i += 1
        else:
            j += 1
    return n_matches
