import numpy as np
import pytest

from msdmine.commands.classification.training_examples import _find_merged_groups


@pytest.mark.parametrize(
    ("track_count", "merged_count", "expects_refit"),
    [(500, 0, False), (500, 1, True), (1000, 50, False), (1000, 51, True)],
)
def test_merged_groups_refit_above_a_threshold(track_count, merged_count, expects_refit):
    tracks = np.arange(track_count)
    fitted = {"tracks": tracks, "groups": tracks}
    current = {"tracks": tracks, "groups": np.maximum(tracks, merged_count)}
    assert (_find_merged_groups(fitted, current) is not None) == expects_refit
