"""What `influence` and `flip_sign` share: one table, and the learner as it is measured there."""

from collections.abc import Iterable

import numpy as np

from stabexp._types import DataLike, LearnerLike, SeedLike
from stabexp.adapters import intake
from stabexp.adapters.exactness import check_convergence
from stabexp.adapters.learner import Learner
from stabexp.adapters.minimised import Exact
from stabexp.analysis.remarks import Remarks
from stabexp.data import rows
from stabexp.data.groups import as_clusters, as_groups, as_weights
from stabexp.data.table import Table
from stabexp.engine.seeds import fit_seed, root_seed
from stabexp.errors import InputError, check_count, check_switch
from stabexp.execution.guard import guarded


class TrainingSet:
    """The user's checked table, groups, weights and learner, and the remarks on them so far."""

    def __init__(
        self,
        learner: LearnerLike,
        X: DataLike | Table,
        y: DataLike | None,
        *,
        groups: DataLike | None,
        cluster: DataLike | None,
        weights: DataLike | None,
        exact: bool | None,
        rng: SeedLike,
    ) -> None:
        if isinstance(X, Table) != (y is None):
            raise InputError("Give either X and y, or a Table alone.")
        self.learner = learner
        self.seed = root_seed(rng)
        self.table = X if isinstance(X, Table) else Table(X, y)
        self.remarks = Remarks(self.table)
        n = check_count("The number of rows", len(self.table), 2)
        by_row = {"groups": groups, "cluster": cluster, "sample_weight": weights}
        for name, values in by_row.items():
            for caution in rows.index_order_cautions(X, values, f"X and {name}", name):
                self.remarks.caution(caution)
        self.groups = as_groups(self.table._groups if groups is None else groups, n)
        self.own_clusters = as_clusters(self.table._clusters if cluster is None else cluster, n)
        # The rows that are taken to be drawn together, for standard errors and the bootstrap.
        self.clusters = self.own_clusters or self.groups
        self.weights = as_weights(self.table._weights if weights is None else weights, n)
        self.exact: Exact = check_switch("exact", exact)
        self._adapter: Learner | None = None
        if self.exact is None:
            self._choose_exactness()

    def adapter(self, n: int, rows_lost: Iterable[int] = ()) -> Learner:
        """The adapter for samples of `n` of the rows, whose neighbours may lack so many more."""
        if self._adapter is None or intake.is_function_of_n(self.learner):
            estimators = intake.estimators_for(self.learner, n, rows_lost, data=self.table)
            population = [(self.table.X, self.table.y)]
            self._adapter = intake.adapt(estimators, population, None, self.exact, self.weights)
        return self._adapter

    @property
    def inputs(self) -> list[object]:
        """What decides the numbers, beside the table and the learner."""
        group_codes = None if self.groups is None else np.asarray(self.groups.codes)
        cluster_codes = None if self.clusters is None else np.asarray(self.clusters.codes)
        return [group_codes, cluster_codes, self.weights, self.exact]

    def _choose_exactness(self) -> None:
        """By default a ranking measures the minimiser, if the learner's own fit lies near it."""
        learner = self.adapter(len(self.table))
        seed = fit_seed(self.seed, "single")
        with guarded():
            convergence = check_convergence(learner, self.table.X, self.table.y, seed)
        if convergence.caution:
            self.remarks.caution(convergence.caution)
        if convergence.note:
            self.remarks.note(convergence.note)
        if convergence.is_converged:
            self.exact = "converged"
            self._adapter = None
