"""Ridge regression and SVMs on kernel features, all from one eigendecomposition."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np

from msdmine.core.ragged import Array

_SVM_ITERATIONS = 150
_BLOCK_ROWS = 2048


@dataclass(frozen=True)
class KernelSolver:
    """Centered kernel features, with axes that diagonalize both the squared error and the penalty.

    Attributes
    ----------
    rows : (n_tracks, n_landmarks)
        float32 features whose weighted mean is 0.
    axes : (n_landmarks, n_axes)
    variances : (n_axes,)
        The weighted variances of `rows @ axes`.
    targets : (n_tracks, n_classes)
        +1 for a member of the class and -1 otherwise, or any numbers for ridge regression.
    weights : (n_tracks,)
        Sample weights, which sum to 1.
    """

    rows: Array
    axes: Array
    variances: Array
    targets: Array
    weights: Array

    @classmethod
    def from_features(
        cls, rows: Array, landmark_kernel: Array, targets: Array, weights: Array
    ) -> Self:
        """Decompose `rows`, given the (n_landmarks, n_landmarks) kernel between the landmarks."""
        eigenvalues, eigenvectors = np.linalg.eigh(landmark_kernel.astype(np.float64))
        # The kernel of a divergence has negative eigenvalues. Small ones would amplify rounding.
        retained = eigenvalues > max(1e-4, -eigenvalues[0])
        whitening = eigenvectors[:, retained] / np.sqrt(eigenvalues[retained])
        scatter = _compute_scatter(rows, weights)
        variances, rotation = np.linalg.eigh(whitening.T @ scatter @ whitening)
        return cls(rows, whitening @ rotation, variances.clip(min=0), targets, weights)

    def solve_ridge(self, penalty: float, train_mask: Array) -> tuple[Array, Array]:
        """Return (n_landmarks, n_classes) coefficients and (n_classes,) intercepts."""
        if train_mask.all():
            return self._to_coefficients(self._moments / self._get_diagonal(penalty)[:, None])
        test_rows = np.flatnonzero(~train_mask)
        (solution,) = self._solve_without(
            np.array([penalty]), self._project_rows(test_rows), test_rows
        )
        return self._to_coefficients(solution)

    def score_without_groups(self, penalties: Array, groups: Array, mask: Array) -> Array:
        """Return leave-one-group-out ridge scores of the tracks in `mask`, which are whole groups.

        The shape is (n_penalties, mask.sum(), n_classes). The hat matrix gives the scores
        exactly, without refitting.
        """
        rows = np.flatnonzero(mask)
        order = np.argsort(groups[rows], kind="stable")
        _, starts, sizes = np.unique(groups[rows[order]], return_index=True, return_counts=True)
        inverses = 1 / np.array([self._get_diagonal(penalty) for penalty in penalties])
        solutions = inverses[:, :, None] * self._moments
        scores = np.empty((len(penalties), len(rows), self.targets.shape[1]))
        spans = zip(starts, starts + sizes, strict=True)
        for _, block in groupby(spans, key=lambda span: span[0] // _BLOCK_ROWS):
            block_spans = np.array(list(block))
            first = block_spans[0, 0]
            block_points = self._project_rows(rows[order[first : block_spans[-1, 1]]])
            block_scores = block_points @ solutions
            for start, stop in block_spans:
                indices, part = order[start:stop], slice(start - first, stop - first)
                points, group_rows = block_points[part], rows[indices]
                if len(points) > points.shape[1]:  # The primal system is the smaller one.
                    scores[:, indices] = points @ self._solve_without(penalties, points, group_rows)
                    continue
                hats = (points * inverses[:, None]) @ points.T * self.weights[group_rows]
                targets = self.targets[group_rows]
                residuals = np.linalg.solve(
                    np.eye(len(points)) - hats, targets - block_scores[:, part]
                )
                scores[:, indices] = targets - residuals
        return scores

    def solve_svm(self, penalty: float, train_mask: Array) -> tuple[Array, Array]:
        """Minimize the squared hinge loss, and return the same shapes as `solve_ridge`.

        The squared error majorizes the squared hinge and touches it at the current scores. Ridge
        steps on the margin violations therefore converge, and one decomposition serves every
        class and fold. Nesterov's momentum accelerates them.
        """
        curvatures = self._get_diagonal(0)[:, None]
        denominators = self._get_diagonal(penalty)[:, None]
        solution = lookahead = np.zeros_like(self._moments)
        for iteration in range(_SVM_ITERATIONS):
            coefficients, intercepts = self._to_coefficients(lookahead)
            violations = (1 - self.targets * (self.rows @ coefficients + intercepts)).clip(min=0)
            step = self._compute_moments(self.targets * violations * train_mask[:, None])
            previous, solution = solution, (curvatures * lookahead + step) / denominators
            lookahead = solution + (solution - previous) * iteration / (iteration + 3)
        return self._to_coefficients(solution)

    # Below, a solution is (n_axes + 1, n_classes), and its last row holds the intercepts.

    @cached_property
    def _moments(self) -> Array:
        return self._compute_moments(self.targets)

    @cached_property
    def _float32_axes(self) -> Array:
        return self.axes.astype(np.float32)

    def _compute_moments(self, values: Array) -> Array:
        """Return the weighted products of (n_tracks, n_classes) `values` with each axis and 1."""
        weighted = values * self.weights[:, None]
        products = self.axes.T @ (self.rows.T @ weighted.astype(np.float32))
        return np.vstack([products, weighted.sum(axis=0)])

    def _get_diagonal(self, penalty: float) -> Array:
        """Return the normal equations' diagonal matrix. The intercept is not penalized."""
        return np.append(self.variances + penalty, 1)

    def _project_rows(self, rows: Array) -> Array:
        """Return the (n_rows, n_axes + 1) coordinates of `rows`, followed by a column of ones."""
        return np.column_stack([self.rows[rows] @ self._float32_axes, np.ones(len(rows))])

    def _solve_without(self, penalties: Array, points: Array, rows: Array) -> Array:
        """Return a ridge solution per penalty, without `rows`, whose coordinates are `points`."""
        scatter = _compute_scatter(points, self.weights[rows])
        moments = self._moments - points.T @ (self.targets[rows] * self.weights[rows, None])
        matrices = (np.diag(self._get_diagonal(penalty)) - scatter for penalty in penalties)
        return np.array([np.linalg.solve(matrix, moments) for matrix in matrices])

    def _to_coefficients(self, solution: Array) -> tuple[Array, Array]:
        return (self.axes @ solution[:-1]).astype(np.float32), solution[-1]


def _compute_scatter(rows: Array, weights: Array) -> Array:
    """Return `rows.T @ diag(weights) @ rows` in float64, without a float64 copy of `rows`."""
    scatter = np.zeros((rows.shape[1], rows.shape[1]))
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        weighted = rows[block] * np.sqrt(weights[block, None])
        scatter += weighted.T @ weighted
    return scatter
