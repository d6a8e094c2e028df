"""A sample behind traced preprocessing, and what refitting that preprocessing after an edit gives.

All columns are in the units of the sample's own fitted scalers. A neighbour's scalers differ from
those only by a shift and a factor, which the solver takes care of.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stabexp._types import Array, Features
from stabexp.adapters.edited_variable import EditedValues, EditedVariable
from stabexp.adapters.fits import Encoder
from stabexp.adapters.traced_columns import UNKNOWN, Traced, UntraceableError, Variable
from stabexp.data import rows
from stabexp.data.changes import Changes, Replacements
from stabexp.learners.arrays import EPS
from stabexp.learners.solvers.column_scaler import ScalerReach

_AGREEMENT = 1e-11  # the relative difference from scikit-learn that counts as rounding


@dataclass(frozen=True)
class EditedSamples:
    """A batch of edits, as `EditedVariable` describes it, for all variables together."""

    fills: dict[Variable, Array]
    is_modelled: Array
    loses_column: Array
    new_rows: Array  # (edits, k, columns), with each edit's own fills; k is 0 for removals


def variables_of(columns: Traced) -> list[Variable]:
    return list(dict.fromkeys(column.variable for column in columns))


def masked_variables(columns: Traced) -> list[Variable]:
    """Those whose fill a neighbour may change."""
    return [variable for variable in variables_of(columns) if variable.has_learned_fill]


class TracedSample:
    """The rows X, on which the preprocessing was fitted that `columns` describes.

    `transform` is that preprocessing itself. Raises UntraceableError unless the two agree, and
    the fitted statistics are those that the edits will assume.
    """

    def __init__(self, columns: Traced, transform: Encoder, X: Features) -> None:
        self.columns = columns
        self.transform = transform
        self.X = X
        self.values = {variable: variable.values(X) for variable in variables_of(columns)}
        self.fills = {variable: variable.fill for variable in self.values}
        self.design = self._confirmed_design(X, self.values)
        for variable, values in self.values.items():
            _confirm_fill(variable, values)
            _confirm_levels(variable, values)
        self._confirm_scalers()

        self.reach = ScalerReach(
            np.array([column.is_centred for column in columns]),
            np.array([column.is_scaled for column in columns]),
        )
        self.masked = masked_variables(columns)
        self.incomplete = [each for each in self.masked if np.isnan(self.values[each]).any()]
        self.spreads = {each: float(np.nanstd(self.values[each])) or 1.0 for each in self.masked}
        # For each masked variable, the columns that its fill enters.
        self.positions: dict[Variable, list[int]] = {each: [] for each in self.masked}
        for position, column in enumerate(columns):
            if column.variable.has_learned_fill and not column.marks_missing:
                self.positions[column.variable].append(position)

    def output_changes(self, variable: Variable, fills: Array) -> Array:
        """How these fills change the variable's columns at a missing value: (fills, columns)."""
        missing = np.array(np.nan)
        fill = self.fills[variable]
        columns = [self.columns[position] for position in self.positions[variable]]
        changes = [
            (column.raw(missing, fills) - column.raw(missing, fill)) / column.scale
            for column in columns
        ]
        return np.column_stack(changes)

    def design_of(
        self, values: Mapping[Variable, Array], fills: Mapping[Variable, Array | float]
    ) -> Array:
        """The output for these values and fills of the variables. Its last axis is the columns'."""
        outputs = [
            column.output(values[column.variable], fills[column.variable])
            for column in self.columns
        ]
        return np.moveaxis(np.array(outputs), 0, -1)

    def edited(self, changes: Changes) -> EditedSamples:
        """Raises UntraceableError if the new rows are not read as the preprocessing reads them."""
        entering: dict[Variable, Array] = dict.fromkeys(self.values, np.empty((len(changes), 0)))
        if isinstance(changes, Replacements):
            X_new, _ = changes.incoming()
            self._confirm_types(X_new)
            entering = {each: each.values(X_new).reshape(changes.at.shape) for each in self.values}
        variables = [
            EditedVariable(variable, values, changes.at, entering[variable])
            for variable, values in self.values.items()
        ]
        is_modelled = np.all([each.is_modelled for each in variables], axis=0)
        loses_column = np.any([each.loses_column for each in variables], axis=0)
        if isinstance(changes, Replacements) and is_modelled.any():
            modelled = {each: values[is_modelled].ravel() for each, values in entering.items()}
            self._confirmed_design(changes[np.flatnonzero(is_modelled)].incoming()[0], modelled)
        fills = {each.variable: each.fills for each in variables}
        new_rows = self.design_of(entering, {each: fill[:, None] for each, fill in fills.items()})
        return EditedSamples(fills, is_modelled, loses_column, new_rows)

    def _confirmed_design(self, X: Features, values: Mapping[Variable, Array]) -> Array:
        design = self.design_of(values, self.fills)
        try:
            real = rows.dense(self.transform(X))
        except (TypeError, ValueError) as error:  # a real refit will report it
            raise UntraceableError from error
        if real.shape != design.shape or not np.isfinite(design).all():
            raise UntraceableError
        offsets = np.array([abs(column.offset) / column.scale for column in self.columns])
        if not (np.abs(real - design) <= _AGREEMENT * (np.abs(design) + offsets)).all():
            raise UntraceableError
        return design

    def _confirm_types(self, X_new: Features) -> None:
        """Columns may be chosen by their types, and a fill is cast to the type of its column."""
        first = rows.take(self.X, np.arange(1))
        if _type_names(rows.stack(first, X_new)) != _type_names(first):
            raise UntraceableError

    def _confirm_scalers(self) -> None:
        n = len(self.design)
        for column, output in zip(self.columns, self.design.T, strict=True):
            if not (column.is_centred or column.is_scaled):
                continue
            raw = column.raw(self.values[column.variable], self.fills[column.variable])
            rounding = n * EPS * abs(raw.mean())
            spread = raw.std() if np.ptp(raw) else 0.0
            if column.is_centred and abs(output.mean()) > 1e-9 * output.std() + (
                rounding / column.scale
            ):
                raise UntraceableError
            # A scaler takes a spread below `rounding` for none. No neighbour may come near that,
            # and the solver declines those whose spread is a thousand times smaller.
            is_clear = spread > 2000 * rounding and abs(column.scale - spread) < 1e-9 * spread
            if column.is_scaled and spread and not is_clear:
                raise UntraceableError


def _confirm_fill(variable: Variable, values: Array) -> None:
    if variable.imputation is None or not variable.has_learned_fill:
        return
    unchanged = EditedValues(values, np.zeros((1, 1), int), values[None, :1])
    if variable.imputation.strategy == "mean":
        expected = np.nanmean(values)
    elif variable.imputation.strategy == "median":
        expected = unchanged.median()[0]
    else:
        expected = unchanged.mode()[0]
    if not abs(variable.fill - expected) <= _AGREEMENT * np.nanmean(np.abs(values)):
        raise UntraceableError


def _confirm_levels(variable: Variable, values: Array) -> None:
    if variable.encoding is None or not variable.encoding.is_learned:
        return
    occurring = np.unique(np.nan_to_num(values, nan=variable.fill))
    if UNKNOWN in occurring or len(occurring) != len(variable.encoding.levels):
        raise UntraceableError


def _type_names(X: Features) -> list[str]:
    dtypes = X.dtypes if isinstance(X, pd.DataFrame) else [X.dtype]
    return [dtype.name for dtype in dtypes]
