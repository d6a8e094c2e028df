"""Rows of arrays, DataFrames and sparse matrices, always addressed by position."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp._types import Array, Features, Sample
from stabexp.errors import Caution, InputError


def as_features(X: Any, name: str = "X") -> Features:
    """Keep the kind of container, but widen short floats: float32 hides small distances."""
    if isinstance(X, pd.DataFrame):
        if X.columns.has_duplicates:
            twice = X.columns[X.columns.duplicated()][0]
            raise InputError(f"{name} has two columns named {twice!r}. Rename or drop one.")
        short = {c: float for c, t in X.dtypes.items() if t.kind == "f" and t != np.float64}
        X = X.astype(short) if short else X
    elif sparse.issparse(X):
        X = X.tocsr().astype(float, copy=False)
    else:
        try:
            given, X = X, np.asarray(X)
        except ValueError:
            raise InputError(f"The rows of {name} differ in length. Make them equal.") from None
        if X.dtype.kind == "U" and X.ndim == 2 and X is not given:
            X = np.array(given, dtype=object)  # or the numbers beside the text become text
        if X.dtype.kind == "f" or (X.dtype == object and _all_numbers(X)):
            X = X.astype(float, copy=False)
        # One text a row is a valid input for a pipeline that starts with a vectoriser.
        if X.dtype.kind == "c" or not (X.ndim == 2 or (X.ndim == 1 and X.dtype.kind in "OUS")):
            raise InputError(
                f"{name} must hold real numbers or text, one row for each example, but it is "
                f"{X.dtype} of shape {X.shape}. For one feature use reshape(-1, 1), and for "
                "one example reshape(1, -1)."
            )
    if 0 in X.shape:
        raise InputError(f"{name} is empty (shape {X.shape}). Give it rows and columns.")
    return X


def _all_numbers(X: Array) -> bool:
    return pd.api.types.infer_dtype(X.ravel()) in ("floating", "integer", "mixed-integer-float")


def as_targets(y: Any, n: int, name: str = "y") -> Array:
    """Targets as an array with one entry or one row for each of `n` examples."""
    values = np.asarray(y.toarray() if sparse.issparse(y) else y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim not in (1, 2):
        raise InputError(f"{name} must have one value or one row for each example.")
    if len(values) != n:
        raise InputError(
            f"The lengths differ: {n} rows of features but {len(values)} in {name}. "
            "Give one target for each row."
        )
    bad = pd.isna(values)
    if values.dtype == object and not bad.any():
        values = np.asarray(values.tolist())
    if values.dtype.kind == "f":
        values = values.astype(float, copy=False)
        bad = ~np.isfinite(values)
    if bad.any():
        raise InputError(
            f"{name} has {int(bad.sum())} missing (NaN) or infinite values (first at position "
            f"{int(np.nonzero(bad)[0][0])}). Drop those rows or fill them in."
        )
    return values


def on_pairing(X: Any, y: Any, names: str = "X and y", second: str = "y") -> list[str]:
    """A caution if pandas would pair these rows otherwise than their positions do."""
    if not all(isinstance(each, pd.DataFrame | pd.Series) for each in (X, y)):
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
    return X.take(positions, axis=0) if isinstance(X, np.ndarray) else X[positions]


def copy(X: Features) -> Features:
    """A copy for a learner, numbered as by `take`: pandas code would align on the index."""
    X = X.copy()
    if isinstance(X, pd.DataFrame):
        X.index = pd.RangeIndex(len(X))
    return X


def stack(top: Features, bottom: Features) -> Features:
    """Join rows in a type that holds both: assignment would cut text short and round 0.7 to 0."""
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


def _with_categories(frame: Any, model: Any) -> Any:
    """A learner may read codes, so `model`'s categories keep theirs and new ones go last."""
    for c, t in model.dtypes.items():
        own = frame[c].dtype
        # Unordered categories compare equal in any order.
        if isinstance(t, pd.CategoricalDtype) and not (
            own == t and own.categories.equals(t.categories)
        ):
            new = [v for v in frame[c].dropna().unique() if v not in t.categories]
            kind = pd.CategoricalDtype([*t.categories, *new], t.ordered) if new else t
            frame[c] = frame[c].astype(object).astype(kind)
    return frame


def join(samples: Sequence[Sample]) -> Sample:
    return reduce(stack, (X for X, _ in samples)), reduce(stack, (y for _, y in samples))


def matching(X: Features, positions: Array, other: Features) -> Array:
    """For each k, whether row positions[k] of X equals row k of `other`, missing cells included."""
    if sparse.issparse(X):
        return np.asarray(np.diff((X[positions] != other).tocsr().indptr) == 0)
    same = np.ones(len(positions), dtype=bool)
    for j in range(X.shape[1] if X.ndim == 2 else 1):  # most rows differ in the first column
        a, b = _column(X, j)[positions[same]], _column(other, j)[same]
        equal, known = pd.isna(a) & pd.isna(b), ~(pd.isna(a) | pd.isna(b))
        equal[known] = a[known] == b[known]
        same[same] = equal
        if not same.any():
            break
    return same


def _column(X: Features, j: int) -> Array:
    if isinstance(X, pd.DataFrame):
        return np.asarray(X.iloc[:, j].to_numpy())
    return np.asarray(X[:, j] if X.ndim == 2 else X)


def like(X: Features, other: Features, name: str) -> Features:
    """`other` in the container and the column order of `X`."""
    if other.shape[1:] != X.shape[1:]:
        raise InputError(f"{name} has shape {other.shape} but X has {X.shape}. Match the columns.")
    if is_numeric(X) and not is_numeric(other):
        raise InputError(f"{name} holds text but X holds only numbers. Give it numbers too.")
    if sparse.issparse(X):
        return type(X)(other, dtype=float)
    if sparse.issparse(other):
        other = cast(sparse.sparray, other).toarray()
    if not isinstance(X, pd.DataFrame):
        return np.asarray(other)
    if not isinstance(other, pd.DataFrame):
        return pd.DataFrame(other, columns=X.columns).infer_objects()
    if set(other.columns) != set(X.columns):
        raise InputError(f"{name} has other column names than X. Give both the same columns.")
    return other[X.columns]


def as_points(given: Any, X: Features, name: str = "points") -> Features:
    """Rows at which models that were fitted on rows like X can be asked for their outputs."""
    points = like(X, as_features(given, name), name)
    if is_numeric(points) and not is_finite(points) and is_finite(X):
        raise InputError(f"{name} holds NaN or infinite values. Drop those rows or fill them in.")
    return _with_categories(copy(points), X) if isinstance(X, pd.DataFrame) else copy(points)


def is_numeric(X: Features) -> bool:
    """Whether every column holds numbers."""
    if isinstance(X, pd.DataFrame):
        return all(t.kind in "biuf" for t in X.dtypes)
    return bool(X.dtype.kind in "biuf")


def dense(X: Features) -> Array:
    """Numeric rows as a float64 array."""
    if isinstance(X, pd.DataFrame):
        return np.ascontiguousarray(X.to_numpy(dtype=float, na_value=np.nan))
    if sparse.issparse(X):
        X = cast(sparse.sparray, X).toarray()
    return np.asarray(X, dtype=float)


def matrix(X: Features) -> Any:
    """Numeric rows as something that supports `@`, without making a sparse matrix dense."""
    return X if sparse.issparse(X) else dense(X)


def is_finite(X: Features) -> bool:
    """Whether the rows are numbers with no NaN and no infinity."""
    return is_numeric(X) and bool(np.isfinite(X.data if sparse.issparse(X) else dense(X)).all())


def largest_norm(X: Features) -> float:
    """The largest Euclidean length of a numeric row."""
    rows = matrix(X)
    if sparse.issparse(rows):
        return float(np.sqrt(rows.multiply(rows).sum(axis=1).max()))
    return float(np.sqrt(np.einsum("ij,ij->i", rows, rows).max()))


def column_names(X: Features) -> list[str]:
    """The user's own names where there are any."""
    if isinstance(X, pd.DataFrame):
        return [str(c) for c in X.columns]
    return [f"x{j}" for j in range(X.shape[1] if X.ndim == 2 else 1)]
