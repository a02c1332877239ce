import numpy as np
import pytest

from msdmine.runtime.options import BuildOptions
from msdmine.runtime.refit_policy import Action, RefitPolicy, TrackChange
from msdmine.store.manifest import Provenance

POLICY = RefitPolicy(max_turnover=0.2, max_removed=0.1, max_drift=0.05)
STORED = Provenance(
    options={"size": 8},
    algorithm="1",
    fit_inputs={"codebook": "a"},
    inputs={"tracks": "a"},
    version="0.1.0",
)
NEW_TRACKS = {"inputs": {"tracks": "b"}}


class Options(BuildOptions):
    size: int = 4
    title: str = ""
    where: str | None = None

    def get_fit_values(self):
        return {name: value for name, value in self.get_stored_values().items() if name != "title"}


def decide(given, changes, track_change=None, stored=STORED):
    options = Options(**given).merge_stored_values(stored.options)
    current = STORED.model_copy(update={"options": options.get_stored_values()} | changes)
    return POLICY.decide_action(stored, current, options, lambda: track_change or TrackChange(100))


@pytest.mark.parametrize(
    ("given", "changes", "track_change", "action", "reason"),
    [
        ({}, {}, None, Action.FRESH, None),
        ({"size": 8}, {"version": "9.0"}, None, Action.FRESH, None),
        ({"size": 4}, {}, None, Action.REFIT, "options changed: size"),
        ({"refit": True}, {}, None, Action.REFIT, "--refit"),
        ({"title": "x"}, {}, None, Action.UPDATE, "changed: options"),
        ({}, {"algorithm": "2"}, None, Action.REFIT, "new algorithm version"),
        ({}, {"fit_inputs": {"codebook": "b"}}, None, Action.REFIT, "changed: codebook"),
        ({}, NEW_TRACKS, TrackChange(100, 10, 10), Action.UPDATE, "changed: tracks"),
        ({}, NEW_TRACKS, TrackChange(100, refit_reason="new class"), Action.REFIT, "new class"),
    ],
)
def test_decision(given, changes, track_change, action, reason):
    assert decide(given, changes, track_change) == (action, reason)


@pytest.mark.parametrize("change", [TrackChange(100, 21), TrackChange(100, 0, 11)])
def test_change_beyond_a_threshold_refits(change):
    assert decide({}, NEW_TRACKS, change).action is Action.REFIT


def test_options_and_inputs_of_another_release_refit_nothing():
    stored = STORED.model_copy(update={"options": {"size": 8, "removed_option": 1}})
    changes = {"fit_inputs": {"codebook": "a", "newly_tracked": "b"}}
    assert decide({}, changes, stored=stored).action is Action.FRESH


def test_explicit_none_overrides_a_stored_option():
    merged = Options(where=None).merge_stored_values({"where": "year > 1990", "size": 8})
    assert merged.get_stored_values() == {"size": 8}


def test_track_change_counts_a_changed_track_on_both_sides():
    assert TrackChange.from_digests(np.array([1, 2, 3]), np.array([3, 4])) == TrackChange(3, 1, 2)


def test_drift_threshold():
    assert (POLICY.check_drift(0.05), POLICY.check_drift(0.2)) == (None, "drift 0.20 exceeds 0.05")
