"""External cluster validation: the agreement between clusters and class labels."""

from dataclasses import dataclass
from typing import Self

from msdmine.core.ragged import Array


@dataclass(frozen=True)
class Agreement:
    """The agreement between a clustering and class labels.

    Attributes
    ----------
    purity
        The fraction of tracks that have the most frequent label of their cluster.
    purity_chance
        The purity of a single cluster: the fraction of tracks with the most frequent label.
    nmi
        Mutual information divided by the mean of the two entropies, from 0 to 1.
    ari
        The adjusted Rand index (Hubert and Arabie, 1985): 0 by chance, 1 for equal partitions.
    """

    purity: float
    purity_chance: float
    nmi: float
    ari: float

    @classmethod
    def from_labels(cls, clusters: Array, labels: Array) -> Self:
        """Compare two non-empty (n_tracks,) integer arrays."""
        from sklearn import metrics

        counts = metrics.cluster.contingency_matrix(clusters, labels, sparse=True)
        return cls(
            purity=counts.max(axis=1).sum() / len(labels),
            purity_chance=counts.sum(axis=0).max() / len(labels),
            nmi=metrics.normalized_mutual_info_score(labels, clusters),
            ari=metrics.adjusted_rand_score(labels, clusters),
        )
