"""What `influence` and `flip_sign` share: one table, and the learner as it is measured there."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from stabexp.adapters import glms, intake
from stabexp.adapters.learner import Learner
from stabexp.adapters.minimised import NEAR, Exact, Minimised, objective_of
from stabexp.analysis.remarks import Remarks
from stabexp.data import rows
from stabexp.data.groups import as_groups, as_weights
from stabexp.data.table import Table
from stabexp.engine.seeds import fit_seed, root_seed
from stabexp.errors import InputError, check_count, check_switch
from stabexp.execution.guard import Failure, attempt, guarded, take_warnings
from stabexp.learners.glm import NoMinimiserError


class OwnTable:
    def __init__(
        self, learner: Any, X: Any, y: Any, groups: Any, weights: Any, exact: Any, rng: Any
    ) -> None:
        if isinstance(X, Table) != (y is None):
            raise InputError("Give either X and y, or a Table alone.")
        self.learner, self.seed = learner, root_seed(rng)
        self.table = table = X if y is None else Table(X, y)
        self.remarks, n = Remarks(table), check_count("The number of rows", len(table), 2)
        for name, given in {"groups": groups, "sample_weight": weights}.items():
            for caution in rows.on_pairing(X, given, f"X and {name}", name):
                self.remarks.caution(caution)
        self.groups = as_groups(table._groups if groups is None else groups, n)
        self.weights = as_weights(table._weights if weights is None else weights, n)
        self.exact: Exact = check_switch("exact", exact)
        self._same: Learner | None = None
        if self.exact is None and self._has_converged(self.adapter(n)):
            self.exact, self._same = "converged", None

    def adapter(self, n: int, losses: Iterable[int] = ()) -> Learner:
        """For samples of `n` of the rows, whose neighbours may lack so many more."""
        if self._same is None or intake.is_function_of_n(self.learner):
            estimators = intake.estimators_for(self.learner, n, losses)
            pool = [(self.table.X, self.table.y)]
            self._same = intake.adapt(estimators, pool, None, self.exact, self.weights)
        return self._same

    def _has_converged(self, solver: Learner) -> bool:
        """Whether the learner's own fit lies near a minimiser that we can find. It says which."""
        X, y, seed = self.table.X, self.table.y, fit_seed(self.seed, "single")
        is_direct = glms.is_direct(solver.estimator, sparse.issparse(X))
        if solver.is_exact or (is_direct and self.weights is None):
            return False
        if isinstance(glm := objective_of(solver, [(X, y)], is_asked=False), str):
            return False
        with guarded():
            own = attempt(lambda: glms.coefficients(solver.fit(X, y, seed).model), seed)
            is_cut_short = any("ConvergenceWarning" in text for text in take_warnings())
            if isinstance(own, Failure):  # the run itself reports that
                return False
            try:
                offset = Minimised(solver, glm).minimum(X, y).offset(own)
            except NoMinimiserError as error:
                self.remarks.caution(
                    f"{error} Until then, the numbers depend on where the solver stops."
                )
                return False
        away = f"{100 * offset:.2g}% away from the exact minimiser, by the size of its effects"
        if is_cut_short or not offset <= (1e-6 if is_direct else NEAR):
            self.remarks.caution(
                f"The learner’s own fit has not converged: it is {away}. So its solver is measured "
                "as it runs, noise included. Scale the columns or raise max_iter, or pass "
                "exact=True (--exact) to measure the minimiser."
            )
            return False
        self.remarks.note(
            f"The learner’s own fit converged: it is {away}. To measure the solver as it runs "
            "instead, pass exact=False (--no-exact)."
        )
        return True

    @property
    def inputs(self) -> list[Any]:
        """What decides the numbers, beside the table and the learner."""
        return [self.groups and np.asarray(self.groups.codes), self.weights, self.exact]
