import numpy as np
import pytest
from scipy import stats

from msdmine.evaluation import resampling
from msdmine.evaluation.resampling import Estimate


def estimate_mean(name, values, groups):
    replicates = resampling.compute_replicates(np.mean, groups.astype(np.uint64), values)
    return Estimate(name, values.mean(), replicates)


def test_comparison_equals_a_paired_t_test_of_the_group_means():
    rng, groups = np.random.default_rng(0), np.arange(200) // 10
    worse = rng.normal(size=20)[groups] + rng.normal(size=200)
    better = worse + rng.normal(0.6, 1, size=20)[groups]
    estimates = [estimate_mean("worse", worse, groups), estimate_mean("better", better, groups)]
    (row,) = resampling.compare_with_best(estimates)
    expected = stats.ttest_rel(*(x.reshape(20, 10).mean(axis=1) for x in (better, worse)))
    assert (row["method"], row["versus"]) == ("better", "worse")
    assert row["p_value"] == row["p_adjusted"] == pytest.approx(expected.pvalue, rel=1e-3)
    assert (row["low"], row["high"]) == pytest.approx(expected.confidence_interval(), rel=1e-3)
    assert resampling.compare_with_best(estimates, is_error=True)[0]["method"] == "worse"


@pytest.mark.parametrize(("group_count", "expected"), [(1, None), (4, 1.0)])
def test_identical_methods_do_not_differ(group_count, expected):
    estimate = estimate_mean("same", np.arange(8.0), np.arange(8) % group_count)
    (row,) = resampling.compare_with_best([estimate, estimate])
    assert (row["difference"], row["p_value"], row["p_adjusted"]) == (0, expected, expected)


def test_p_values_get_holms_correction():
    adjusted = resampling.adjust_p_values(np.array([0.04, 0.01, 0.03, 0.6]))
    assert adjusted == pytest.approx([0.09, 0.04, 0.09, 0.6])
