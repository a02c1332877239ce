import mir_eval
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from msdmine.evaluation.events import DetectionCounts, count_event_matches, count_segment_matches


def make_events(*rows):
    return [dict(zip(("onset", "offset", "label"), row, strict=True)) for row in rows]


def test_wrong_label_in_a_segment_is_one_substitution():
    reference = make_events((0.5, 2.0, "cough"), (1.2, 1.4, "door"), (5.0, 5.5, "door"))
    detected = make_events((0.4, 0.9, "cough"), (1.1, 1.3, "keys"), (7.0, 7.1, "keys"))
    # Second 1 has a substitution and a deletion, second 5 a deletion, second 7 an insertion.
    counts = count_segment_matches(reference, detected)
    assert counts == DetectionCounts(n_reference=4, n_detected=3, n_correct=1, n_errors=4)
    assert (counts.f_measure, counts.error_rate) == (2 / 7, 1)


def test_event_match_needs_the_label_and_an_onset_within_the_collar():
    reference = make_events((1.0, 2, "a"), (3.0, 4, "a"), (5.0, 6, "a"))
    detected = make_events((1.2, 9, "a"), (3.21, 4, "a"), (5.0, 6, "b"), (1.1, 2, "a"))
    counts = count_event_matches(reference, detected)
    assert (counts.precision, counts.recall) == (1 / 4, 1 / 3)


@given(*[st.lists(st.integers(0, 30), min_size=1)] * 2)
def test_event_matching_is_maximum(first, second):
    onsets_s = np.divide(first, 8), np.divide(second, 8)
    reference, detected = (make_events(*((t, 9, "a") for t in times)) for times in onsets_s)
    expected = len(mir_eval.util.match_events(*onsets_s, 0.2))
    assert count_event_matches(reference, detected).n_correct == expected


def test_metrics_of_no_events_are_undefined():
    counts = count_segment_matches([], []) + count_event_matches([], [])
    assert (counts.precision, counts.recall, counts.f_measure, counts.error_rate) == (None,) * 4
