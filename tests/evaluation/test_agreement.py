from dataclasses import astuple
from math import log

import numpy as np
import pytest

from msdmine.evaluation.agreement import Agreement


def test_metrics_match_their_definitions():
    # The contingency table is [[3, 0], [1, 1], [0, 1]].
    clusters, labels = np.array([1, 1, 1, 4, 4, 9]), np.array([0, 0, 0, 0, 1, 1])
    cluster_entropy = log(2) / 2 + log(3) / 3 + log(6) / 6
    label_entropy = 2 * log(1.5) / 3 + log(3) / 3
    nmi = 2 * (label_entropy - log(2) / 3) / (cluster_entropy + label_entropy)
    # Of 15 pairs, 4 share a cluster, 7 share a label and 3 share both.
    ari = (3 - 4 * 7 / 15) / ((4 + 7) / 2 - 4 * 7 / 15)
    actual = astuple(Agreement.from_labels(clusters, labels))
    assert actual == pytest.approx((5 / 6, 4 / 6, nmi, ari))


def test_single_cluster_scores_chance():
    actual = Agreement.from_labels(np.zeros(4, int), np.array([0, 0, 0, 1]))
    assert actual == Agreement(purity=0.75, purity_chance=0.75, nmi=0, ari=0)
