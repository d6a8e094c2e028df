"""What a term's standard error becomes once a row, or a group of rows, is removed.

These values only steer a search. What it reports comes from real refits.
"""

import numpy as np
from scipy import sparse

from stabexp._types import Array
from stabexp.adapters.sandwich import Sandwich, leverages_of, summed_by_group
from stabexp.data.groups import Groups

_FULL_LEVERAGE = 1 - 1e-9  # the direction is lost with the group, as its own fixed effect is


class ErrorUpdates:
    """For a `Sandwich` of one term. Rows are removed by `groups`, and errors use the `clusters`.

    The term's variance is the sum of the clusters' squared scores. A row's score is its loading on
    the term times the slope of its loss, and a removal changes both.
    """

    def __init__(self, sandwich: Sandwich, groups: Groups, clusters: Groups | None) -> None:
        self.groups = groups
        self.clusters = clusters
        self.examples = sandwich.point.examples  # (coordinates, n)
        self.slopes = sandwich.point.slopes
        self.curvatures = sandwich.point.curvatures
        self.loadings = sandwich.term_directions[:, 0] @ self.examples
        self.leverages = leverages_of(sandwich.point, groups)

    def to_first_order(self) -> Array:
        """The standard error without each group, for all groups in one pass over the rows."""
        scores = self.loadings * self.slopes
        totals = summed_by_group(scores, self.clusters)
        cluster_codes = self.clusters.codes if self.clusters else np.arange(len(scores))

        # The group takes its own scores out of the clusters that it touches.
        shape = (len(self.groups.names), len(totals))
        taken = sparse.csr_array((scores, (self.groups.codes, cluster_codes)), shape=shape)
        direct = taken.power(2).sum(axis=1) - 2 * (taken @ totals)

        # It also moves the loadings and the slopes of the other rows.
        weighted_loadings = self.curvatures * self.loadings
        by_loadings = self.examples @ (totals[cluster_codes] * self.slopes)
        by_slopes = self.examples @ (totals[cluster_codes] * weighted_loadings)
        indirect = (by_loadings @ self.examples) * weighted_loadings
        indirect += (by_slopes @ self.examples) * self.slopes

        variances = totals @ totals + direct + 2 * summed_by_group(indirect, self.groups)
        return np.asarray(np.sqrt(np.maximum(variances, 0)))

    def after_newton_step(self, removed_groups: Array) -> Array:
        """The standard error without each of a few groups. It is exact for least squares."""
        errors = np.empty(len(removed_groups))
        for number, group in enumerate(removed_groups):
            members = self.groups.members[group]
            loading_changes, score_changes = self._moves_without(members).T @ self.examples
            slopes = self.slopes + self.curvatures * score_changes
            scores = (self.loadings + loading_changes) * slopes
            scores[members] = 0
            errors[number] = np.linalg.norm(summed_by_group(scores, self.clusters))
        return errors

    def _moves_without(self, members: Array) -> Array:
        """Two columns: how the term's direction and the minimiser move without these rows."""
        examples = self.examples[:, members]
        curvatures = self.curvatures[members]
        pulls = np.column_stack([curvatures * self.loadings[members], self.slopes[members]])
        moves = examples @ pulls

        # The Hessian that remains is the identity, less the group's leverage in each direction.
        directions, roots, _ = np.linalg.svd(examples * np.sqrt(curvatures), full_matrices=False)
        leverages = np.where(roots**2 < _FULL_LEVERAGE, roots**2, 0)
        magnification = leverages / (1 - leverages)
        return np.asarray(moves + directions @ (magnification[:, None] * (directions.T @ moves)))
