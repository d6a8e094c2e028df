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


class Coding(NamedTuple):
    """How a model reads a table, where the types of the columns do not tell."""

    categorical: tuple[int, ...] = ()  # the positions of columns that it takes as categories
    fills_missing: bool = False  # it takes missing numbers; the terms are then those of full rows


AS_STORED = Coding()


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

    def __init__(self, X: Features, coding: Coding = AS_STORED) -> None:
        self.X = X
        self.coding = coding
        self.levels: dict[Hashable, list[str]] = {}
        self._frame_terms: list[_Term] = []
        self._first_cells: dict[Hashable, pd.Series] = {}  # one cell of X for each level
        self._frame: pd.DataFrame | None = None
        if isinstance(X, pd.DataFrame) or coding.categorical:
            self._frame = _as_frame(X)
            self._read_columns(self._frame)
            self.terms = [term.name for term in self._frame_terms]
            # Dates and durations cannot be.
            can_be_coded = all(dtype.kind not in "mM" for dtype in self._frame.dtypes)
        else:
            self.terms = rows.column_names(X)
            can_be_coded = rows.is_numeric(X)
        if not can_be_coded or len(self.terms) > max(encoding.MAX_COLUMNS, X.shape[-1]):
            raise NormMismatchError("the input is not a table of numbers and categories")

        self.is_indicator = np.zeros(len(self.terms), dtype=bool)
        if self.levels:
            self.is_indicator[:] = [term.level is not None for term in self._frame_terms]

    def _read_columns(self, frame: pd.DataFrame) -> None:
        for position, column in enumerate(frame):
            if encoding.is_text(frame[column]) or position in self.coding.categorical:
                levels = encoding.levels(frame[column])
                self.levels[column] = levels
                labels = encoding.labels(frame[column])
                is_first = ~labels.duplicated().to_numpy()
                order = pd.Index(labels[is_first]).get_indexer(pd.Index(levels))
                self._first_cells[column] = frame[column][is_first].iloc[order]
                self._frame_terms += [_Term(column, level) for level in levels[1:]]
            else:
                self._frame_terms.append(_Term(column))

    @property
    def is_identity(self) -> bool:
        """Whether rows are their own design matrix."""
        return not (self.levels or self.coding.fills_missing)

    def to_matrix(self, X: Features) -> Matrix:
        """The design matrix of the rows X. Sparse rows stay sparse."""
        Z = self._with_indicators(_as_frame(X)) if self.levels else rows.matrix(X)
        if not self.coding.fills_missing:
            return Z
        # Any number would do, since the terms describe the rows that lack none.
        return np.where(np.isnan(Z), pd.DataFrame(Z).median().fillna(0).to_numpy(), Z)

    def completed(self, X: Features) -> Features:
        """The rows X, with their missing numbers filled in as in `to_matrix`."""
        return self.to_features(self.to_matrix(X)) if self.coding.fills_missing else X

    def _with_indicators(self, frame: pd.DataFrame) -> Array:
        blocks = []
        for column in dict.fromkeys(term.column for term in self._frame_terms):
            if column in self.levels:
                levels = self.levels[column]
                numbers = pd.Index(levels).get_indexer(encoding.labels(frame[column]))
                blocks.append(numbers[:, None] == np.arange(1, len(levels)))
            else:
                blocks.append(rows.dense(frame[[column]]))
        return np.concatenate(blocks, axis=1, dtype=float)

    def to_features(self, Z: Matrix) -> Features:
        """The rows whose design matrix is Z, in the form that the model takes."""
        if self._frame is None:
            return Z
        columns = {}
        for j, term in enumerate(self._frame_terms):
            if term.level is None:
                columns[term.column] = Z[:, j]
        for column in self.levels:
            columns[column] = self._text_column(Z, column)
        frame = pd.DataFrame(columns)[self._frame.columns]
        return frame if isinstance(self.X, pd.DataFrame) else frame.to_numpy()

    def _text_column(self, Z: Matrix, column: Hashable) -> pd.Series:
        """The text column whose indicators are in Z.

        Its cells are copied from X, so that they keep the column's type and its missing values.
        """
        levels = self.levels[column]
        indicators = Z[:, [term.column == column for term in self._frame_terms]]
        level_numbers = (indicators @ np.arange(1, len(levels))).astype(int)
        cells = self._first_cells[column]
        return cells.iloc[level_numbers].reset_index(drop=True)


def _as_frame(X: Features) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame(X, columns=rows.column_names(X)).infer_objects()
