"""A fixed merge order, so that rounding does not depend on how the work was distributed."""

from collections.abc import Callable, Iterable


def merge_tree[S](merge: Callable[[S, S], S], summaries: Iterable[S]) -> S:
    """Merge adjacent summaries in a binary tree, keeping one summary per level in memory.

    Merging aligned groups of 2**k summaries first, and then their results, gives the same tree.
    """
    stack: list[S] = []
    for count, summary in enumerate(summaries, 1):
        while count % 2 == 0:
            summary, count = merge(stack.pop(), summary), count // 2
        stack.append(summary)
    total = stack.pop()
    while stack:
        total = merge(stack.pop(), total)
    return total
