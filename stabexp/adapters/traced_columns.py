"""What fitted imputers, scalers and one-hot encoders do to each column of their input.

`trace` follows the columns through pipelines and a `ColumnTransformer`. It reads settings and
fitted attributes, whose meaning may change between versions, so its reading must be confirmed
against the real `transform` before anything rests on it.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import _safe_indexing

from stabexp._types import Array, Estimator, Features

UNKNOWN = -1  # the code of a category that the encoder does not know


class UntraceableError(Exception):
    """The preprocessing does something to these rows that is not modelled here."""


@dataclass(frozen=True, eq=False)
class Imputation:
    """How a `SimpleImputer` fills one column."""

    strategy: str
    missing_value: object
    fill: object
    adds_indicator: bool

    @property
    def looks_for_nan(self) -> bool:
        return isinstance(self.missing_value, float) and math.isnan(self.missing_value)

    def is_missing(self, cells: Array) -> Array:
        is_null: Array = pd.isna(cells)
        if self.missing_value is pd.NA:
            return is_null
        if not self.looks_for_nan:
            return np.asarray(cells == self.missing_value)
        if self.strategy in ("mean", "median"):
            # The imputer converts the cells to floats, which turns None and "nan" into NaN.
            is_null[~is_null] = np.isnan(cells[~is_null].astype(float))
        elif cells.dtype == object:
            is_null[is_null] = [cell is not None for cell in cells[is_null]]
        return is_null


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a `OneHotEncoder` codes one column. A category's code is its position in `levels`."""

    levels: Array
    dropped: int | None  # the code of the reference level
    is_learned: bool  # the levels are those that occur in the sample
    ignores_unknown: bool
    drops_if_binary: bool

    def codes(self, cells: Array) -> Array:
        # The cells are compared as the encoder compares them: 1 is 1.0, and None is not NaN.
        known = {_category_key(level): code for code, level in enumerate(self.levels.tolist())}
        numbers, distinct = pd.factorize(cells)
        is_null = numbers < 0
        codes_of_distinct = np.array([known.get(cell, UNKNOWN) for cell in distinct.tolist()])
        codes = np.empty(len(cells))
        codes[~is_null] = codes_of_distinct[numbers[~is_null]]
        codes[is_null] = [known.get(_category_key(cell), UNKNOWN) for cell in cells[is_null]]
        return codes


def _category_key(category: object) -> object:
    """No NaN equals another, so a dictionary finds one only if all are the same object."""
    return math.nan if isinstance(category, float) and math.isnan(category) else category


@dataclass(frozen=True, eq=False)
class Variable:
    """An input column on one of its ways through the preprocessing."""

    position: int
    imputation: Imputation | None = None
    encoding: Encoding | None = None

    @property
    def fill(self) -> float:
        """What stands for a missing value: a number, or the code of a category."""
        if self.imputation is None:
            return np.nan
        fill = np.array([self.imputation.fill], dtype=object)
        return float(fill[0] if self.encoding is None else self.encoding.codes(fill)[0])

    @property
    def has_learned_fill(self) -> bool:
        return self.imputation is not None and self.imputation.strategy != "constant"

    def is_missing(self, X: Features) -> Array:
        """Which rows the imputer fills."""
        assert self.imputation
        return self.imputation.is_missing(self._cells(X))

    def values(self, X: Features) -> Array:
        """The column as numbers or as codes, with NaN for what the imputer fills."""
        cells = self._cells(X)
        is_present = np.ones(len(cells), dtype=bool)
        try:
            if self.imputation:
                is_present = ~self.imputation.is_missing(cells)
            present = cells[is_present]
            present = self.encoding.codes(present) if self.encoding else present.astype(float)
        except (TypeError, ValueError) as error:
            raise UntraceableError from error
        values = np.full(len(cells), np.nan)
        # A NaN that nothing fills is as useless as an infinite value, and must not pass as missing.
        values[is_present] = np.where(np.isnan(present), np.inf, present)
        return values

    def _cells(self, X: Features) -> Array:
        if not isinstance(X, pd.DataFrame):
            return np.asarray(X[:, self.position])
        column = X.iloc[:, self.position]
        if column.dtype.kind in "biuf" and not isinstance(column.dtype, np.dtype):
            return np.asarray(column.to_numpy(float, na_value=np.nan))  # one of pandas' own types
        return np.asarray(column)


@dataclass(frozen=True)
class TracedColumn:
    """One column of the output. It is (raw − offset)/scale, where `raw` gives the first."""

    variable: Variable
    level: int | None = None  # for a one-hot column, the code that it marks
    marks_missing: bool = False  # it is an imputer's indicator
    is_centred: bool = False
    is_scaled: bool = False
    offset: float = 0.0
    scale: float = 1.0

    @property
    def holds_values(self) -> bool:
        """Whether it holds its variable's values, at most imputed or rescaled."""
        return self.level is None and not self.marks_missing

    def raw(self, values: Array, fill: Array | float) -> Array:
        """The column before any scaler, given its variable's `values` and their fill."""
        is_missing = np.isnan(values)
        if self.marks_missing:
            return is_missing.astype(float)
        filled = np.where(is_missing, fill, values)
        return filled if self.level is None else (filled == self.level).astype(float)

    def output(self, values: Array, fill: Array | float) -> Array:
        return (self.raw(values, fill) - self.offset) / self.scale


Traced = list[TracedColumn]


def is_traceable(step: Estimator) -> bool:
    """Whether the settings of this unfitted step, and of all steps within it, are modelled."""
    if step is None or isinstance(step, str):  # "passthrough" or "drop"
        return True
    if type(step) is Pipeline:
        return all(is_traceable(part) for _, part in step.steps)
    if type(step) is ColumnTransformer:
        parts = [part for _, part, _ in step.transformers]
        # Any other function might choose the columns by their values.
        functions = [chosen for _, _, chosen in step.transformers if callable(chosen)]
        return (
            not step.transformer_weights
            and all(type(function) is make_column_selector for function in functions)
            and all(is_traceable(part) for part in [*parts, step.remainder])
        )
    if type(step) is SimpleImputer:
        return step.strategy in ("mean", "median", "most_frequent", "constant")
    if type(step) is OneHotEncoder:
        return step.min_frequency is None and step.max_categories is None
    return type(step) is StandardScaler


def trace(steps: Iterable[Estimator], column_count: int) -> Traced:
    """The output columns of these fitted steps, each of which `is_traceable`."""
    return _through_steps(steps, [TracedColumn(Variable(j)) for j in range(column_count)])


def _through_steps(steps: Iterable[Estimator], columns: Traced) -> Traced:
    for step in steps:
        if step is not None and not isinstance(step, str):
            columns = _TRACERS[type(step)](step, columns)
    return columns


def _through_pipeline(pipeline: Pipeline, columns: Traced) -> Traced:
    return _through_steps([step for _, step in pipeline.steps], columns)


def _through_column_transformer(transformer: ColumnTransformer, columns: Traced) -> Traced:
    # After an imputer or an encoder, a position may mean another column in a neighbour.
    if any(column.variable.imputation or column.variable.encoding for column in columns):
        raise UntraceableError
    names = getattr(transformer, "feature_names_in_", None)
    positions = pd.DataFrame([range(len(columns))], columns=names)
    fitted = {name: part for name, part, _ in transformer.transformers_}

    def output_of(name: str, stated: Estimator | str, chosen: list[int]) -> Traced:
        if not chosen or stated == "drop":
            return []
        # A column that two parts use is a variable of its own in each.
        inputs = [replace(columns[j], variable=replace(columns[j].variable)) for j in chosen]
        return inputs if stated == "passthrough" else _through_steps([fitted[name]], inputs)

    outputs = []
    remaining = set(range(len(columns)))
    parts = zip(transformer.transformers, transformer.transformers_, strict=False)
    for (name, stated, _), (_, _, selection) in parts:
        chosen = np.ravel(_safe_indexing(positions, selection, axis=1)).tolist()
        outputs += output_of(name, stated, chosen)
        remaining -= set(chosen)
    return outputs + output_of("remainder", transformer.remainder, sorted(remaining))


def _through_imputer(imputer: SimpleImputer, columns: Traced) -> Traced:
    if pd.isna(imputer.statistics_).any():  # it leaves out a column that has no values
        raise UntraceableError
    outputs = []
    for column, fill in zip(columns, imputer.statistics_, strict=True):
        imputation = Imputation(
            imputer.strategy, imputer.missing_values, fill, imputer.add_indicator
        )
        if column.variable.imputation or column.variable.encoding:
            # Such a column has no NaN left, so an imputer of NaN leaves it as it is.
            if not imputation.looks_for_nan:
                raise UntraceableError
            outputs.append(column)
            continue
        if column.is_centred or column.is_scaled:  # that scaler saw the column before its fill
            raise UntraceableError
        outputs.append(TracedColumn(replace(column.variable, imputation=imputation)))
    indicated = imputer.indicator_.features_ if imputer.add_indicator else []
    return outputs + [TracedColumn(outputs[j].variable, marks_missing=True) for j in indicated]


def _through_scaler(scaler: StandardScaler, columns: Traced) -> Traced:
    outputs = []
    for j, column in enumerate(columns):
        scaled = column
        if scaler.with_mean:
            offset = column.offset + column.scale * scaler.mean_[j]
            scaled = replace(scaled, is_centred=True, offset=offset)
        if scaler.with_std:
            scaled = replace(scaled, is_scaled=True, scale=column.scale * scaler.scale_[j])
        outputs.append(scaled)
    return outputs


def _through_encoder(encoder: OneHotEncoder, columns: Traced) -> Traced:
    outputs = []
    for j, column in enumerate(columns):
        if not column.holds_values or column.is_centred or column.is_scaled:
            raise UntraceableError
        levels = encoder.categories_[j]
        _check_imputed_categories(column.variable.imputation, levels)
        encoding = Encoding(
            levels,
            dropped=None if encoder.drop_idx_ is None else encoder.drop_idx_[j],
            is_learned=isinstance(encoder.categories, str),
            ignores_unknown=encoder.handle_unknown != "error",
            drops_if_binary=isinstance(encoder.drop, str) and encoder.drop == "if_binary",
        )
        variable = replace(column.variable, encoding=encoding)
        kept = [code for code in range(len(levels)) if code != encoding.dropped]
        outputs += [TracedColumn(variable, level=code) for code in kept]
        if not kept:  # a new category would go unnoticed, since no column leads to this variable
            raise UntraceableError
    return outputs


def _check_imputed_categories(imputation: Imputation | None, levels: Array) -> None:
    if imputation is None or imputation.strategy == "constant":
        return
    if imputation.strategy != "most_frequent":  # a mean or a median may be a new category
        raise UntraceableError
    # A tie goes to the smallest value, so that must have the smallest code.
    try:
        is_sorted = (levels[:-1] < levels[1:]).all()
    except TypeError as error:
        raise UntraceableError from error
    if not is_sorted:
        raise UntraceableError


# Exact types only: a subclass may do something else.
_TRACERS: dict[type, Callable[[Estimator, Traced], Traced]] = {
    Pipeline: _through_pipeline,
    ColumnTransformer: _through_column_transformer,
    SimpleImputer: _through_imputer,
    StandardScaler: _through_scaler,
    OneHotEncoder: _through_encoder,
}
