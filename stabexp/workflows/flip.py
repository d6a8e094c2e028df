"""`flip_sign`: how few rows carry the sign of a coefficient."""

from typing import Any

import numpy as np

from stabexp.analysis.ranking import names_of
from stabexp.analysis.results import Flip
from stabexp.analysis.terms import Terms
from stabexp.data.groups import Groups
from stabexp.engine.flip import CONFIRMING_SEEDS, FlipSearch
from stabexp.engine.given_sample import coefficient_ladder
from stabexp.engine.plan import first_fit
from stabexp.engine.seeds import fit_seed
from stabexp.errors import InputError
from stabexp.execution.guard import guarded, take_warnings
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.space import NormMismatchError
from stabexp.workflows.output import warn
from stabexp.workflows.own_table import OwnTable

_NOT_AFFINE = "The model has no coefficient with a sign to flip. Use a linear model."


def flip_sign(
    learner: Any,
    X: Any,
    y: Any,
    term: str | int,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    output: str | None = None,
    exact: bool | None = None,
    rng: Any = 0,
) -> Flip:
    """Search for the fewest rows or groups whose removal changes the sign of a coefficient.

    Parameters
    ----------
    X, y : the rows; or a `Table` and None.
    term : a name from `Influence.terms`, or the position of a column.
    output : whose coefficient it is, for a model with several outputs.
    learner, groups, sample_weight, exact, rng : as in `influence`.

    Returns
    -------
    A `Flip`, confirmed by a refit from the start. The search gives up at half of the rows.

    Examples
    --------
    >>> import stabexp
    >>> from sklearn.linear_model import LinearRegression
    >>> flip = stabexp.flip_sign(LinearRegression(), [[0], [1], [2], [9]], [2, 1, 0, 9], "x0")
    >>> flip.rows.tolist(), round(flip.before, 2), round(flip.after, 2)
    ([3], 0.92, -1.0)
    """
    own = OwnTable(learner, X, y, groups, sample_weight, exact, rng)
    flip = Flipper(own, term, output).search()[0]
    warn(own.remarks)
    return flip


class Flipper:
    """Making one checks the term."""

    def __init__(self, own: OwnTable, term: Any, output: Any = None) -> None:
        table, learner = own.table, own.adapter(len(own.table))
        self.own, self.seed = own, fit_seed(own.seed, "single")

        def look(fit: Any) -> tuple[CoefficientSpace, Terms]:
            if not (rungs := coefficient_ladder(fit, learner, table.X).rungs):
                raise InputError(_NOT_AFFINE)
            space = CoefficientSpace(table.X, 2.0, rungs[0].on_link)
            return space, Terms(space, space.embed(fit), table, learner)

        with guarded():
            name = type(learner.estimator).__name__
            self.space, self.terms = first_fit(
                name, learner, [(table.X, table.y)], self.seed, look
            )[0]
        self.place = self.terms.place(term, output)

    def search(self) -> tuple[Flip, int]:
        """What it finds, and how many rows or groups it removed on the way."""
        own, n, (output, term) = self.own, len(self.own.table), self.place
        units = own.groups or Groups(np.arange(n), np.arange(n))

        def value(points: Any) -> Any:
            return self.terms.values(points)[:, output, term]

        with guarded():
            try:
                found = FlipSearch(
                    own.adapter, own.table.X, own.table.y, units, self.space, value, self.seed
                ).run()
            except NormMismatchError:
                raise InputError(_NOT_AFFINE) from None
            own.remarks.on_warnings([take_warnings()])
        noun, name = "groups" if own.groups else "rows", self.terms.names[term]
        if found.noise > 0.01 * abs(found.before):
            own.remarks.caution(
                f"The seed alone moves the coefficient of {name!r} by {found.noise:.3g}, which "
                f"misleads the search. A flip counts only if it holds for {CONFIRMING_SEEDS} seeds."
            )
        if not found.is_confirmed:
            own.remarks.caution(
                f"The minimiser flips {name!r}, but the learner’s own solver stops too early to "
                "show it. Lower its tol to repeat the flip."
            )
        if found.removed is None:
            note = (
                f"No set of {noun} was found that changes the sign of {name!r}; the search removed "
                f"{found.searched:,}. That does not prove that there is none."
            )
            return Flip(
                name, None, found.before, found.after, None, (*own.remarks.notes, note)
            ), found.searched
        note = (
            f"The count of {len(found.removed):,} is an upper limit on the fewest {noun} that flip "
            f"{name!r}."
        )
        named = names_of(units.names)[found.removed] if own.groups else None
        rows = units.rows_of(found.removed)
        return Flip(
            name, rows, found.before, found.after, named, (*own.remarks.notes, note)
        ), found.searched
