"""The coefficients of an affine model under their names, in the table's own units."""

import numbers
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.adapters.learner import Learner
from stabexp.data.table import Table
from stabexp.errors import InputError, check_choice
from stabexp.norms.affine import CoefficientSpace

INTERCEPT = "(intercept)"


def fitting(outputs: list[str], count: int) -> list[str]:
    # One-against-one scores, for example, are not one for each class.
    return outputs if len(outputs) == count else [f"score {j}" for j in range(count)]


class Terms:
    """For the fit at `point` of the `space`, and others like it."""

    def __init__(
        self, space: CoefficientSpace, point: Array, table: Table, learner: Learner
    ) -> None:
        self.width, self.scaling = space.width, table._scaling
        self.columns = list(self.scaling.terms if self.scaling else space.design.terms)
        has_intercept = bool(self.scaling) or space.has_intercept(point)
        has_intercept |= getattr(learner.estimator, "fit_intercept", False) is True
        self.kept = [-1] * has_intercept
        self.kept += [
            j for j, name in enumerate(self.columns) if name not in learner.terms_left_out
        ]
        self.names = [[*self.columns, INTERCEPT][j] for j in self.kept]
        self.outputs = fitting(
            learner.target.output_names(table._targets), point.size // self.width
        )

    def changes(self, moves: Array) -> Array:
        """From differences of points to an array of shape (points, outputs, terms)."""
        moves = moves.reshape(len(moves), len(self.outputs), self.width)
        return np.asarray(
            (self.scaling.own_units(moves) if self.scaling else moves)[..., self.kept]
        )

    def values(self, points: Array) -> Array:
        found = self.changes(points)
        if self.scaling:
            found[..., 0] += self.scaling.y_centre
        return found

    def place(self, term: Any, output: Any = None) -> tuple[int, int]:
        """Of a term that is given by its name, or by the position of its column."""
        if isinstance(term, numbers.Integral) and str(term) not in self.names:
            term = self.columns[int(term)] if 0 <= int(term) < len(self.columns) else term
        if str(term) in self.columns and str(term) not in self.names:
            raise InputError(
                f"The term {term!r} is aliased, and has no coefficient. Choose another."
            )
        name = check_choice("term", str(term), self.names)
        if output is None and self.outputs[1:]:
            raise InputError(
                f"The model has a coefficient of {name!r} for each of "
                f"{', '.join(self.outputs[:10])}. Choose one with flip_sign(..., output=), or use "
                "a target with one output."
            )
        chosen = (
            self.outputs[0] if output is None else check_choice("output", str(output), self.outputs)
        )
        return self.outputs.index(chosen), self.names.index(name)
