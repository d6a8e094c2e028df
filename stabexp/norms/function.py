"""ℓ2 on whatever a user's function reads from a fitted model: a vector, or named vectors."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp._types import Array
from stabexp.adapters.fits import Fits
from stabexp.errors import InputError, one_line
from stabexp.norms.space import VectorSpace

# The shape of each part, and its labels if it has any. A lone vector has no name.
Layout = dict[str | None, tuple[tuple[int, ...], list[list[str]]]]
_WANTED = "It gets a fitted model, and must give numbers as an array or a dict of names to arrays."


class FunctionSpace(VectorSpace):
    """Every fit must have the `layout`, which is that of the first one unless given."""

    is_faithful = False

    def __init__(self, function: Callable[[Any], Any], layout: Layout | None = None) -> None:
        self.function, self.layout = function, layout or {}

    def embed(self, fits: Fits) -> Array:
        return np.array([self._vector(model) for model in fits.estimators()])

    def _vector(self, model: Any) -> Array:
        try:
            given = self.function(model)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The norm's function failed ({one_line(error)}). {_WANTED}"
            ) from error
        ordered: dict[str | None, Any] = (
            {str(name): _by_label(part) for name, part in given.items()}
            if isinstance(given, Mapping)
            else {None: _by_label(given)}
        )
        parts = {name: _numbers(part) for name, part in ordered.items()}
        if not sum(part.size for part in parts.values()):
            raise InputError(f"The norm's function gave no number. {_WANTED}")
        layout = {name: (parts[name].shape, _labels(part)) for name, part in ordered.items()}
        self.layout = self.layout or layout
        if layout != self.layout:
            raise ValueError(
                f"the norm's function gave the shape {_shown(layout)} for one fit and "
                f"{_shown(self.layout)} for another; read something that every fit has alike"
            )
        vector = np.concatenate([parts[name].ravel() for name in self.layout])
        self.width = len(vector)
        return vector

    def parts(self, base: Array, others: Array) -> dict[str, Array]:
        ends = np.cumsum([math.prod(shape) for shape, _ in self.layout.values()])
        pieces = zip(self.layout, np.split(others - base, ends[:-1], axis=1), strict=True)
        return {name: self._norms(piece) for name, piece in pieces if name is not None}

    def stretch(self, fits: Fits) -> float:
        return math.nan  # nothing says what the function makes of a solver's error


def _by_label(given: Any) -> Any:
    """A Series or a frame in the order of its labels, so that like is compared with like."""
    for axis in range(given.ndim if isinstance(given, pd.Series | pd.DataFrame) else 0):
        given = given.take(np.argsort(_labels(given)[axis], kind="stable"), axis=axis)
    return given


def _labels(given: Any) -> list[list[str]]:
    axes = given.axes if isinstance(given, pd.Series | pd.DataFrame) else []
    return [[str(label) for label in axis] for axis in axes]


def _numbers(given: Any) -> Array:
    try:
        values = np.asarray(given.toarray() if sparse.issparse(given) else given)
    except Exception as error:  # arrays of several shapes, or a tensor that tracks gradients
        raise InputError(
            f"The norm's function gave no array ({one_line(error)}). {_WANTED}"
        ) from None
    if values.dtype.kind not in "biuf":
        raise InputError(f"The norm's function gave {given!r:.60}, which is no number. {_WANTED}")
    if not np.isfinite(values).all():
        raise InputError(f"The norm's function gave NaN or infinite values. {_WANTED}")
    return values.astype(float)


def _shown(layout: Layout) -> str:
    plain = {
        name: (shape, *labels) if labels else shape for name, (shape, labels) in layout.items()
    }
    return f"{plain.get(None, plain)!s:.100}"
