"""Operations on rows that work alike for arrays, DataFrames and sparse matrices.

Rows are always addressed by position, never by a frame's index.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp._types import Array, Features, Sample
from stabexp.data.frames import to_pandas
from stabexp.errors import Caution, InputError

_SPARSE = (sparse.sparray, sparse.spmatrix)


def as_features(X: object, name: str = "X") -> Features:
    """Check the user's features, and keep their kind of container.

    Floats are widened to float64, because float32 hides small distances between fits. A Polars or
    Arrow table becomes a DataFrame.
    """
    X = to_pandas(X, name)
    if isinstance(X, pd.DataFrame):
        features = _checked_frame(X, name)
    elif isinstance(X, _SPARSE):
        features = X.tocsr().astype(float, copy=False)
    else:
        features = _checked_array(X, name)
    if 0 in features.shape:
        raise InputError(f"{name} is empty (shape {features.shape}). Give it rows and columns.")
    return features


def _checked_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    if frame.columns.has_duplicates:
        duplicate = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{name} has two columns named {duplicate!r}. Rename or drop one.")
    widened = {
        column: float
        for column, dtype in frame.dtypes.items()
        if dtype.kind == "f" and dtype != np.float64
    }
    return frame.astype(widened) if widened else frame


def _checked_array(values: object, name: str) -> Array:
    try:
        X = np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Make them equal.") from None
    if X.dtype.kind == "U" and X.ndim == 2 and X is not values:
        X = np.array(values, dtype=object)  # otherwise the numbers beside the text become text
    if X.dtype.kind == "f" or (X.dtype == object and _all_numbers(X)):
        X = X.astype(float, copy=False)
    # One text a row is a valid input for a pipeline that starts with a vectoriser.
    is_text_column = X.ndim == 1 and X.dtype.kind in "OUS"
    if X.dtype.kind == "c" or not (X.ndim == 2 or is_text_column):
        raise InputError(
            f"{name} must hold real numbers or text, one row for each example, but it is "
            f"{X.dtype} of shape {X.shape}. For one feature use reshape(-1, 1), and for "
            "one example reshape(1, -1)."
        )
    return X


def _all_numbers(X: Array) -> bool:
    return pd.api.types.infer_dtype(X.ravel()) in ("floating", "integer", "mixed-integer-float")


def as_targets(y: object, n: int, name: str = "y") -> Array:
    """Targets as an array with one entry or one row for each of `n` examples."""
    y = to_pandas(y, name)
    if isinstance(y, _SPARSE):
        y = y.toarray()
    values = np.asarray(y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim not in (1, 2):
        raise InputError(f"{name} must have one value or one row for each example.")
    if len(values) != n:
        raise InputError(
            f"The lengths differ: {n} rows of features but {len(values)} in {name}. "
            "Give one target for each row."
        )
    invalid = pd.isna(values)
    if values.dtype == object and not invalid.any():
        values = np.asarray(values.tolist())
    if values.dtype.kind == "f":
        values = values.astype(float, copy=False)
        invalid = ~np.isfinite(values)
    if invalid.any():
        raise InputError(
            f"{name} has {int(invalid.sum())} missing (NaN) or infinite values (first at position "
            f"{int(np.nonzero(invalid)[0][0])}). Drop those rows or fill them in."
        )
    return values


def index_order_cautions(
    X: object, y: object, names: str = "X and y", second: str = "y"
) -> list[str]:
    """A caution if X and y have the same index labels in different orders, or else no notes."""
    if not isinstance(X, pd.DataFrame | pd.Series) or not isinstance(y, pd.DataFrame | pd.Series):
        return []
    if X.index.equals(y.index) or set(X.index) != set(y.index):
        return []
    return [
        Caution(
            f"{names} have the same index labels in different orders, and their rows are paired by "
            f"position. To pair them by label, pass {second}.loc[X.index]."
        )
    ]


def take(X: Features, positions: Array) -> Features:
    """A copy of the rows at `positions`. Frames are renumbered, so their index stays unique."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[positions].reset_index(drop=True)
    if isinstance(X, np.ndarray):
        return X.take(positions, axis=0)
    return X[positions]


def copy(X: Features) -> Features:
    """A copy for a learner. Frames are renumbered as in `take`, since pandas aligns on an index."""
    X = X.copy()
    if isinstance(X, pd.DataFrame):
        X.index = pd.RangeIndex(len(X))
    return X


def stack(top: Features, bottom: Features) -> Features:
    """Stack rows in a dtype that holds both parts, so no text is cut short and 0.7 is not 0."""
    if isinstance(top, pd.DataFrame):
        return _with_categories(pd.concat([top, bottom], ignore_index=True), top)
    if sparse.issparse(top):
        return sparse.vstack([top, bottom], format="csr")
    return np.concatenate([top, bottom])


def put(X: Features, positions: Array, new: Features) -> Features:
    """A copy with the `new` rows at `positions`."""
    if isinstance(X, np.ndarray):
        changed = X.astype(np.result_type(X, new), order="C")
        changed[positions] = new
        return changed
    order = np.arange(X.shape[0])
    order[positions] = len(order) + np.arange(len(positions))
    return take(stack(X, new), order)


def _with_categories(frame: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """Give `frame`, in place, the categorical dtypes of `reference`.

    A learner may read category codes, so known categories keep theirs and new ones go last.
    """
    for column, dtype in reference.dtypes.items():
        if not isinstance(dtype, pd.CategoricalDtype):
            continue
        current = frame[column].dtype
        # Unordered categories compare equal in any order, so the order is checked separately.
        if current == dtype and current.categories.equals(dtype.categories):
            continue
        labels = frame[column].dropna().unique()
        new_labels = [label for label in labels if label not in dtype.categories]
        if new_labels:
            dtype = pd.CategoricalDtype([*dtype.categories, *new_labels], dtype.ordered)
        frame[column] = frame[column].astype(object).astype(dtype)
    return frame


def join(samples: Sequence[Sample]) -> Sample:
    """Stack several samples into one."""
    features = reduce(stack, [X for X, _ in samples])
    targets = reduce(stack, [y for _, y in samples])
    return features, targets


def matching(X: Features, positions: Array, other: Features) -> Array:
    """For each k, whether row positions[k] of X equals row k of `other`. NaN equals NaN."""
    if sparse.issparse(X):
        differences = (X[positions] != other).tocsr()
        return np.asarray(np.diff(differences.indptr) == 0)
    # Each column is compared only in the rows that still match. Most differ in the first column.
    matches = np.ones(len(positions), dtype=bool)
    for j in range(_column_count(X)):
        left = _column(X, j)[positions[matches]]
        right = _column(other, j)[matches]
        equal = pd.isna(left) & pd.isna(right)
        both_present = ~(pd.isna(left) | pd.isna(right))
        equal[both_present] = left[both_present] == right[both_present]
        matches[matches] = equal
        if not matches.any():
            break
    return matches


def _column_count(X: Features) -> int:
    return int(X.shape[1]) if X.ndim == 2 else 1


def _column(X: Features, j: int) -> Array:
    if isinstance(X, pd.DataFrame):
        return np.asarray(X.iloc[:, j].to_numpy())
    return np.asarray(X[:, j] if X.ndim == 2 else X)


def convert_like(X: Features, other: Features, name: str) -> Features:
    """Convert `other`, the argument called `name`, to the container and column order of `X`."""
    if other.shape[1:] != X.shape[1:]:
        raise InputError(f"{name} has shape {other.shape} but X has {X.shape}. Match the columns.")
    if is_numeric(X) and not is_numeric(other):
        raise InputError(f"{name} holds text but X holds only numbers. Give it numbers too.")
    if sparse.issparse(X):
        return type(X)(other, dtype=float)
    if isinstance(other, _SPARSE):
        other = other.toarray()
    if not isinstance(X, pd.DataFrame):
        array = np.asarray(other)
        # A frame of booleans beside numbers gives objects, which would count as text.
        return dense(other) if array.dtype == object and is_numeric(other) else array
    if not isinstance(other, pd.DataFrame):
        return pd.DataFrame(other, columns=X.columns).infer_objects()
    if set(other.columns) != set(X.columns):
        raise InputError(f"{name} has other column names than X. Give both the same columns.")
    return other[X.columns]


def as_points(values: object, X: Features, name: str = "points") -> Features:
    """Check the user's evaluation points, and convert them for models fitted on rows like X."""
    points = convert_like(X, as_features(values, name), name)
    if is_numeric(points) and not is_finite(points) and is_finite(X):
        raise InputError(f"{name} holds NaN or infinite values. Drop those rows or fill them in.")
    if isinstance(X, pd.DataFrame):
        return _with_categories(copy(points), X)
    return copy(points)


def is_numeric(X: Features) -> bool:
    """Whether every column holds numbers."""
    if isinstance(X, pd.DataFrame):
        return all(dtype.kind in "biuf" for dtype in X.dtypes)
    return bool(X.dtype.kind in "biuf")


def dense(X: Features) -> Array:
    """Numeric rows as a float64 array."""
    if isinstance(X, pd.DataFrame):
        return np.ascontiguousarray(X.to_numpy(dtype=float, na_value=np.nan))
    if isinstance(X, _SPARSE):
        X = X.toarray()
    return np.asarray(X, dtype=float)


def matrix(X: Features) -> Array | sparse.sparray | sparse.spmatrix:
    """Numeric rows as something that supports `@`, without making a sparse matrix dense."""
    return X if sparse.issparse(X) else dense(X)


def is_finite(X: Features) -> bool:
    """Whether the rows are numbers with no NaN and no infinity."""
    if not is_numeric(X):
        return False
    values = X.data if sparse.issparse(X) else dense(X)
    return bool(np.isfinite(values).all())


def _squared_norms(X: Features) -> Array:
    rows = matrix(X)
    if isinstance(rows, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i", rows, rows))
    rows = rows.astype(float, copy=False)
    return np.asarray(rows.multiply(rows).sum(axis=1))


def largest_norm(X: Features) -> float:
    """The largest Euclidean length of a numeric row."""
    return float(np.sqrt(_squared_norms(X).max()))


def root_mean_square_norm(X: Features) -> float:
    """The root mean square of the Euclidean lengths of numeric rows."""
    return float(np.sqrt(_squared_norms(X).mean()))


def column_names(X: Features) -> list[str]:
    """A frame's column names, or else x0, x1, ..."""
    if isinstance(X, pd.DataFrame):
        return [str(column) for column in X.columns]
    return [f"x{j}" for j in range(_column_count(X))]
