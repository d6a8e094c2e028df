"""The coefficients of an affine model under their names, in the table's own units."""

import numbers
from functools import cached_property

import numpy as np
from scipy import sparse

from stabexp._types import Array
from stabexp.adapters.learner import Learner
from stabexp.data.table import Table
from stabexp.errors import InputError, check_choice
from stabexp.learners.columns import without_rounding
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.design_matrix import Matrix

INTERCEPT = "(intercept)"
_INTERCEPT_POSITION = -1  # among the coefficients of one output
_MOST_OUTPUTS_NAMED = 10  # in a message
_MOST_LISTED = 5

# The rounding of a fitted score, as a share of the targets' spread and of their size.
_ROUNDING = 1e-11
_OFFSET_ROUNDING = 1e-14


def output_labels(names: list[str], count: int) -> list[str]:
    """The `names` if the model has one output for each, and otherwise numbered labels.

    One-against-one scores, for example, are not one for each class.
    """
    return names if len(names) == count else [f"score {j}" for j in range(count)]


def list_briefly(names: list[str]) -> str:
    """As in "a, b and c", or "a, b, c and 7 more"."""
    shown = names[:_MOST_LISTED]
    if len(names) > len(shown):
        shown.append(f"{len(names) - len(shown):,} more")
    *earlier, last = shown
    return f"{', '.join(earlier)} and {last}" if earlier else last


def column_ranges(design: Matrix) -> Array:
    ranges = design.max(axis=0) - design.min(axis=0)
    return np.ravel(ranges.toarray() if sparse.issparse(ranges) else ranges)


class Terms:
    """Names and converts the coefficients of the fit at `point` of `space`, and of its refits.

    `names` lists the intercept first, if there is one, and then each column that is not aliased.
    """

    def __init__(
        self, space: CoefficientSpace, point: Array, table: Table, learner: Learner
    ) -> None:
        self._space = space
        self._table = table
        self._target = learner.target
        self._width = space.width
        self._scaling = table._scaling
        self._columns = list(self._scaling.terms if self._scaling else space.design.terms)
        has_intercept = (
            bool(self._scaling)  # centred columns give an intercept in the table's own units
            or space.has_intercept(point)
            or getattr(learner.estimator, "fit_intercept", False) is True
        )
        self.names: list[str] = []
        self._positions: list[int] = []  # of each name among the coefficients of one output
        if has_intercept:
            self.names.append(INTERCEPT)
            self._positions.append(_INTERCEPT_POSITION)
        for position, name in enumerate(self._columns):
            if name not in learner.terms_left_out:
                self.names.append(name)
                self._positions.append(position)
        output_count = point.size // self._width
        self.outputs = output_labels(learner.target.output_names(table._targets), output_count)

    @cached_property
    def design(self) -> Matrix:
        """The table's rows as the numbers that the coefficients multiply."""
        return self._space.design.to_matrix(self._table.X)

    @cached_property
    def rounding(self) -> Array:
        """How far rounding may move each coefficient (outputs, terms), as its units suggest."""
        score_rounding = _ROUNDING
        if not (self._target.classes or self._space.on_link):
            y = self._target.encode(self._table.y)
            score_rounding = _ROUNDING * y.std() + _OFFSET_ROUNDING * np.abs(y).max()
        ranges = column_ranges(self.design)
        steps = np.append(score_rounding / np.where(ranges > 0, ranges, 1), score_rounding)
        changes = self.changes(np.tile(steps, len(self.outputs))[None])
        return np.asarray(np.abs(changes[0]))

    def changes(self, moves: Array) -> Array:
        """Convert differences of points to an array of shape (points, outputs, terms)."""
        moves = moves.reshape(len(moves), len(self.outputs), self._width)
        if self._scaling:
            moves = self._scaling.to_original_units(moves)
        return np.take(moves, self._positions, axis=-1)

    def involved_in(self, directions: Array) -> Array:
        """Which terms change along any of these directions (d + 1, m) of the parameters."""
        changes = directions.T
        if self._scaling:
            changes = self._scaling.to_original_units(changes)
            # The intercept takes up the centres of the columns, and those parts may cancel.
            sizes = np.abs(changes[:, :-1]) @ np.abs(self._scaling.centre)
            sizes += np.abs(directions[-1]) * self._scaling.y_spread
            changes[:, -1] = without_rounding(changes[:, -1], sizes)
        return np.asarray(changes[:, self._positions].any(axis=0))

    def of_columns(self, flags: Array, *, intercept: bool) -> Array:
        """From a flag for each column of the design to one for each term."""
        return np.asarray(np.append(flags, intercept)[self._positions])

    def listed(self, is_chosen: Array) -> str:
        """The names of the chosen terms, for a message."""
        return list_briefly([repr(self.names[j]) for j in np.flatnonzero(is_chosen)])

    def values(self, points: Array) -> Array:
        """Convert points to coefficients of shape (points, outputs, terms)."""
        coefficients = self.changes(points)
        if self._scaling:  # the target's centre belongs to the intercept
            coefficients[..., 0] += self._scaling.y_centre
        return coefficients

    def indices(self, term: object, output: object = None) -> tuple[int, int]:
        """The indices of an output and a term in the arrays of `values`.

        `term` is a name, or the position of a column. Raises InputError for an unknown or aliased
        term, and if the model has several outputs and none is chosen.
        """
        if isinstance(term, numbers.Integral) and str(term) not in self.names:
            position = int(term)
            if 0 <= position < len(self._columns):
                term = self._columns[position]
        if str(term) in self._columns and str(term) not in self.names:
            raise InputError(
                f"The term {term!r} is aliased, and has no coefficient. Choose another."
            )
        name = check_choice("term", str(term), self.names)
        if output is None:
            if len(self.outputs) > 1:
                raise InputError(
                    f"The model has a coefficient of {name!r} for each of "
                    f"{', '.join(self.outputs[:_MOST_OUTPUTS_NAMED])}. Choose one with "
                    "flip_sign(..., output=), or use a target with one output."
                )
            return 0, self.names.index(name)
        output_name = check_choice("output", str(output), self.outputs)
        return self.outputs.index(output_name), self.names.index(name)
