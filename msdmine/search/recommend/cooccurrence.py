"""Rows of the item-item co-occurrence matrix, truncated to each item's strongest neighbors."""

from typing import NamedTuple

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array, as_read_only
from msdmine.search.recommend.interactions import Interactions
from msdmine.search.recommend.prefetch import VALUES_PER_CACHE_LINE, prefetch_element

# An item with few users retains few neighbors, since most would be coincidental.
_MIN_NEIGHBORS, _MAX_NEIGHBORS = 50, 300
# With fewer items than this, memory allows up to `_MAX_NEIGHBOR_FACTOR` times as many neighbors.
_LARGE_ITEM_COUNT, _MAX_NEIGHBOR_FACTOR = 200_000, 4
# The high bits of a positive float32 preserve its order, here to within 2%.
_DROPPED_BITS = 17
_MIN_BUCKET = int(np.float32(2**-12).view(np.int32)) >> _DROPPED_BITS
_N_BUCKETS = 44 << (23 - _DROPPED_BITS)

_PREFETCH_DISTANCE_USERS = 3
_MAX_PREFETCHED_ENTRIES = 8 * VALUES_PER_CACHE_LINE
_RANDOM_ACCESS_COST = 4  # Relative to a sequential access.
_SCAN_BATCH_SIZE = 1024


class CooccurrenceRows(NamedTuple):
    """Rows of `W.T @ W`, where `W` is the (n_users, n_items) matrix of weights.

    Attributes
    ----------
    lengths
        The number of neighbors of each item.
    items, values
        The neighbors of all items, concatenated, and their co-occurrences.
    head_gram
        The untruncated rows of the head items in this range, in the columns of all head items.
    """

    lengths: Array
    items: Array
    values: Array
    head_gram: Array


def compute_cooccurrence_rows(
    discounted: Interactions,
    user_counts: Array,
    discount: Array,
    head_items: Array,
    start: int,
    stop: int,
) -> CooccurrenceRows:
    """Return the rows of items `start` to `stop`. `head_items` are in ascending order.

    The weights in `discounted` are already multiplied by each item's `discount`, so the strongest
    neighbors are those with the largest sums. The returned values are not discounted.
    """
    row_counts = user_counts[start:stop]
    row_offsets = np.concatenate([[0], np.cumsum(row_counts)])
    items, weights = as_read_only(discounted.items.view(np.uint32)), as_read_only(discounted.counts)
    # For each user of each item: the span of the user's entries, and their weight for the item.
    spans = np.empty((row_offsets[-1], 2), np.uint64)
    row_weights = np.empty(row_offsets[-1], np.float32)
    offsets = as_read_only(discounted.offsets.view(np.uint64))
    _transpose_range(offsets, items, weights, start, row_offsets[:-1].copy(), spans, row_weights)
    row_weights /= discount[start:stop].repeat(row_counts)

    n_items = len(user_counts)
    factor = min(max(_LARGE_ITEM_COUNT // n_items, 1), _MAX_NEIGHBOR_FACTOR)
    max_lengths = np.minimum(_MIN_NEIGHBORS + 2 * row_counts, _MAX_NEIGHBORS) * factor
    is_head = np.isin(np.arange(start, stop), head_items)
    rows = CooccurrenceRows(
        max_lengths,
        np.empty(max_lengths.sum(), np.int32),
        np.empty(max_lengths.sum(), np.float32),
        np.empty((is_head.sum(), len(head_items)), np.float32),
    )
    edges = np.append(np.arange(0, n_items, _SCAN_BATCH_SIZE), n_items).astype(np.uint64)
    all_items = as_read_only(np.arange(n_items, dtype=np.uint32))
    full_scan = np.column_stack([edges[:-1], edges[1:]]), all_items
    inputs = row_offsets, spans, row_weights, items, weights
    total = _sum_rows(start, inputs, full_scan, discount, as_read_only(head_items), is_head, *rows)
    return rows._replace(items=rows.items[:total], values=rows.values[:total])


@kernel
def _transpose_range(
    offsets: Array,
    items: Array,
    weights: Array,
    start: int,
    cursors: Array,
    spans: Array,
    row_weights: Array,
) -> None:
    """Fill `spans` and `row_weights` for the `len(cursors)` items from `start`."""
    for user in range(len(offsets) - 1):
        for entry in range(offsets[user], offsets[user + 1]):
            row = np.uint64(np.int64(items[entry]) - start)  # Wraps, so one comparison suffices.
            if row < np.uint64(len(cursors)):
                index = cursors[row]
                spans[index, 0], spans[index, 1] = offsets[user], offsets[user + 1]
                row_weights[index] = weights[entry]
                cursors[row] += 1


@kernel
def _sum_rows(
    start: int,
    inputs: tuple[Array, ...],
    full_scan: tuple[Array, Array],
    discount: Array,
    head_items: Array,
    is_head: Array,
    lengths: Array,
    neighbors: Array,
    values: Array,
    head_gram: Array,
) -> int:
    """Fill the last four arrays, and return the total number of neighbors.

    On entry, `lengths` holds the maximum number of neighbors of each row.
    """
    row_offsets, spans, row_weights, items, weights = inputs
    sums = np.zeros(len(discount), np.float32)
    top_items, top_values = np.empty(len(sums), np.uint32), np.empty(len(sums), np.float32)
    histogram = np.empty(_N_BUCKETS, np.int32)
    total = head_row = 0
    for row in range(len(lengths)):
        n_visited = np.int64(0)
        for user in range(row_offsets[row], row_offsets[row + 1]):
            # Users' entries are scattered in memory, so this loop is bound by cache misses.
            ahead = min(user + _PREFETCH_DISTANCE_USERS, len(spans) - 1)
            first, last = np.int64(spans[ahead, 0]), np.int64(spans[ahead, 1])
            last = min(last + VALUES_PER_CACHE_LINE - 1, first + _MAX_PREFETCHED_ENTRIES)
            for index in range(first, last, VALUES_PER_CACHE_LINE):
                prefetch_element(items, index)
                prefetch_element(weights, index)
            weight = row_weights[user]
            for entry in range(spans[user, 0], spans[user, 1]):
                sums[items[entry]] += weight * weights[entry]
            n_visited += np.int64(spans[user, 1] - spans[user, 0])
        if is_head[row]:
            for column, head_item in enumerate(head_items):
                head_gram[head_row, column] = sums[head_item] / discount[head_item]
            head_row += 1
        sums[start + row] = 0

        # Collect and reset the sums: by revisiting the same entries, or all items if cheaper.
        scan_spans, scan_items = spans[row_offsets[row] : row_offsets[row + 1]], items
        if n_visited * _RANDOM_ACCESS_COST > len(sums):
            scan_spans, scan_items = full_scan
        count, threshold = 0, np.float32(0)
        for span in range(len(scan_spans)):
            for entry in range(scan_spans[span, 0], scan_spans[span, 1]):
                item = scan_items[entry]
                value, sums[item] = sums[item], 0
                if value > threshold:
                    top_items[count], top_values[count] = item, value
                    count += 1
            if count > (lengths[row] if span == len(scan_spans) - 1 else 3 * lengths[row]):
                threshold = _select_top_values(
                    top_items, top_values, count, lengths[row], histogram
                )
                count = lengths[row]
        for i in range(count):
            neighbors[total + i] = top_items[i]
            values[total + i] = top_values[i] / discount[top_items[i]]
        lengths[row] = count
        total += count
    return total


@kernel
def _select_top_values(
    items: Array, values: Array, count: int, k: int, histogram: Array
) -> np.float32:
    """Move the top `k` of the first `count` entries to the front, and return their minimum."""
    bits = values.view(np.int32)
    histogram[:] = 0
    cutoff_bucket = 0
    for i in range(count):
        bucket = max((bits[i] >> _DROPPED_BITS) - _MIN_BUCKET, 0)
        histogram[bucket] += 1
        cutoff_bucket = max(cutoff_bucket, bucket)
    n_remaining = k
    while histogram[cutoff_bucket] < n_remaining:
        n_remaining -= histogram[cutoff_bucket]
        cutoff_bucket -= 1
    n_selected, minimum = 0, np.float32(np.inf)
    for i in range(count):
        bucket = max((bits[i] >> _DROPPED_BITS) - _MIN_BUCKET, 0)
        if bucket > cutoff_bucket or (bucket == cutoff_bucket and n_remaining > 0):
            n_remaining -= bucket == cutoff_bucket
            items[n_selected], values[n_selected] = items[i], values[i]
            minimum = min(minimum, values[n_selected])
            n_selected += 1
    return minimum
