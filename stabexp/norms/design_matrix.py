"""A model's input as a matrix of numeric terms, and such a matrix as input again."""

from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp._types import Array, Features
from stabexp.data import encoding, rows
from stabexp.norms.space import NormMismatchError

# Numbers with the shape (rows, terms).
Matrix: TypeAlias = Array | sparse.sparray | sparse.spmatrix


class _Term(NamedTuple):
    """A numeric column of a frame, or the 0/1 indicator of one level of a text column."""

    column: Hashable
    level: str | None = None

    @property
    def name(self) -> str:
        return str(self.column) if self.level is None else f"{self.column}={self.level}"


class DummyCoding:
    """Converts between rows like those of X and their design matrix.

    A numeric column gives one term. A text column gives an indicator for each level but the first,
    which is the reference. Raises NormMismatchError if X cannot be coded like that.

    Attributes
    ----------
    terms : the name of each term.
    levels : the levels of each text column.
    is_indicator : for each term, whether it is the indicator of a level.
    """

    def __init__(self, X: Features) -> None:
        self.X = X
        self.levels: dict[Hashable, list[str]] = {}
        self._frame_terms: list[_Term] = []
        if isinstance(X, pd.DataFrame):
            self._read_columns(X)
            self.terms = [term.name for term in self._frame_terms]
            can_be_coded = all(dtype.kind not in "mM" for dtype in X.dtypes)  # dates and durations
        else:
            self.terms = rows.column_names(X)
            can_be_coded = rows.is_numeric(X)
        if not can_be_coded or len(self.terms) > max(encoding.MAX_COLUMNS, X.shape[-1]):
            raise NormMismatchError("the input is not a table of numbers and categories")

        self.is_indicator = np.zeros(len(self.terms), dtype=bool)
        if self.levels:
            self.is_indicator[:] = [term.level is not None for term in self._frame_terms]

    def _read_columns(self, frame: pd.DataFrame) -> None:
        for column in frame:
            if encoding.is_text(frame[column]):
                levels = encoding.levels(frame[column])
                self.levels[column] = levels
                self._frame_terms += [_Term(column, level) for level in levels[1:]]
            else:
                self._frame_terms.append(_Term(column))

    def to_matrix(self, X: Features) -> Matrix:
        """The design matrix of the rows X. Sparse rows stay sparse."""
        if not self.levels:
            return rows.matrix(X)
        frame: pd.DataFrame = X  # only a frame has text columns
        columns = []
        for term in self._frame_terms:
            if term.level is None:
                columns.append(frame[term.column])
            else:
                columns.append(encoding.labels(frame[term.column]) == term.level)
        return rows.dense(pd.concat(columns, axis=1))

    def to_features(self, Z: Matrix) -> Features:
        """The rows whose design matrix is Z, in the form that the model takes."""
        if not isinstance(self.X, pd.DataFrame):
            return Z
        columns = {}
        for j, term in enumerate(self._frame_terms):
            if term.level is None:
                columns[term.column] = Z[:, j]
        for column in self.levels:
            columns[column] = self._text_column(Z, column)
        return pd.DataFrame(columns)[self.X.columns]

    def _text_column(self, Z: Matrix, column: Hashable) -> pd.Series:
        """The text column whose indicators are in Z.

        Its cells are copied from X, so that they keep the column's type and its missing values.
        """
        levels = self.levels[column]
        indicators = Z[:, [term.column == column for term in self._frame_terms]]
        level_numbers = (indicators @ np.arange(1, len(levels))).astype(int)
        frame: pd.DataFrame = self.X  # only a frame has text columns
        original = frame[column]
        labels = list(encoding.labels(original))
        first_row_of_level = np.array([labels.index(level) for level in levels])
        return original.iloc[first_row_of_level[level_numbers]].reset_index(drop=True)
