"""Content vectors of tracks, through which unplayed tracks can be recommended."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from msdmine.core.ragged import Array
from msdmine.search.index import VectorIndex
from msdmine.search.recommend.interactions import Interactions
from msdmine.search.recommend.svd import SvdModel


def compute_lsa_vectors(term_counts: Interactions, seed: int) -> Array:
    """Apply latent semantic analysis to the (n_tracks, n_terms) counts of tags or lyrics."""
    document_counts = term_counts.count_users_per_item()
    idf = np.log1p(np.count_nonzero(term_counts.lengths) / np.maximum(document_counts, 1))
    weights = term_counts.compute_weights() * idf.astype(np.float32)[term_counts.items]
    tf_idf = replace(term_counts, counts=weights)
    svd = SvdModel.fit(tf_idf, document_counts, seed)
    return tf_idf.to_sparse() @ (svd.vectors * svd.discount[:, None])


def build_content_index(feature_sets: Sequence[Array], seed: int) -> VectorIndex:
    """Concatenate (n_tracks, n_features) `feature_sets` with equal weights, and index them.

    A track whose features are all zero gets a negative bias.
    """
    vectors = np.hstack(feature_sets, dtype=np.float32)
    edges = np.cumsum([features.shape[1] for features in feature_sets])
    for block in (*np.hsplit(vectors, edges[:-1]), vectors):
        block /= np.sqrt(np.einsum("ij,ij->i", block, block))[:, None] + 1e-12
    return VectorIndex.build(vectors, np.where(vectors.any(axis=1), 0, -2), seed=seed)
