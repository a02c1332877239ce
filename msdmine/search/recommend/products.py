"""Products with the item-item Gram matrix, in one pass over the users and without forming it."""

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array, as_read_only
from msdmine.search.recommend.interactions import Interactions
from msdmine.search.recommend.prefetch import VALUES_PER_CACHE_LINE, prefetch_element

_PREFETCH_DISTANCE_ENTRIES = 12


def multiply_gram(weighted: Interactions, discount: Array, matrix: Array) -> Array:
    """Return `Z.T @ Z @ matrix`, where `Z` is `weighted` with each column times its `discount`."""
    product = np.zeros_like(matrix)
    inputs = map(as_read_only, (weighted.offsets, weighted.items, weighted.counts, matrix.ravel()))
    offsets, items, weights, flat = inputs
    _accumulate_product(offsets, items, weights, flat, discount, product.ravel(), matrix.shape[1])
    return product


@kernel
def _accumulate_product(
    offsets: Array,
    items: Array,
    weights: Array,
    matrix: Array,
    discount: Array,
    product: Array,
    width: int,
) -> None:
    """Add to `product`. It and `matrix` are flattened (n_items, width) arrays."""
    user_vector = np.empty(width, np.float32)
    for user in range(len(offsets) - 1):
        user_vector[:] = 0
        for entry in range(offsets[user], offsets[user + 1]):
            ahead = items[min(entry + _PREFETCH_DISTANCE_ENTRIES, len(items) - 1)] * width
            stop = ahead + width + VALUES_PER_CACHE_LINE - 1
            for index in range(ahead, stop, VALUES_PER_CACHE_LINE):
                prefetch_element(matrix, index)
                prefetch_element(product, index)
            weight, row = weights[entry] * discount[items[entry]], matrix[items[entry] * width :]
            for column in range(width):
                user_vector[column] += weight * row[column]
        for entry in range(offsets[user], offsets[user + 1]):
            weight, out = weights[entry] * discount[items[entry]], product[items[entry] * width :]
            for column in range(width):
                out[column] += weight * user_vector[column]
