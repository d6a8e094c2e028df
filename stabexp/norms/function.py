"""ℓ2 on whatever a user's function reads from a fitted model: a vector, or named vectors."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp._types import Array, Estimator
from stabexp.adapters.fits import Fits
from stabexp.errors import InputError, one_line
from stabexp.norms.space import VectorSpace

_USAGE = "It gets a fitted model, and must give numbers as an array or a dict of names to arrays."


class PartLayout(NamedTuple):
    """The shape of one array from the function, and the labels of its axes if it has any."""

    shape: tuple[int, ...]
    labels: list[list[str]]


# The layout of each part by its name. A lone array has the name None.
Layout = dict[str | None, PartLayout]


class FunctionSpace(VectorSpace):
    """A point holds all the numbers that `function` gives for a fitted model.

    Every fit must give the same `layout`. If none is passed, the first fit sets it.
    """

    is_faithful = False

    def __init__(
        self, function: Callable[[Estimator], object], layout: Layout | None = None
    ) -> None:
        self.function = function
        self.layout: Layout = {} if layout is None else layout

    def embed(self, fits: Fits) -> Array:
        return np.array([self._vector(model) for model in fits.estimators()])

    def parts(self, base: Array, others: Array) -> dict[str, Array]:
        part_ends = np.cumsum([math.prod(part.shape) for part in self.layout.values()])
        differences = np.split(others - base, part_ends[:-1], axis=1)
        return {
            name: self._norms(difference)
            for name, difference in zip(self.layout, differences, strict=True)
            if name is not None
        }

    def error_factor(self, fits: Fits) -> float:
        return math.nan  # nothing says what the function makes of a solver's error

    def _vector(self, model: Estimator) -> Array:
        parts = self._read_parts(model)
        arrays = {name: _finite_array(part) for name, part in parts.items()}
        if all(array.size == 0 for array in arrays.values()):
            raise InputError(f"The norm's function gave no number. {_USAGE}")
        self._check_layout(
            {name: PartLayout(arrays[name].shape, _axis_labels(parts[name])) for name in parts}
        )
        vector = np.concatenate([arrays[name].ravel() for name in self.layout])
        self.width = len(vector)
        return vector

    def _read_parts(self, model: Estimator) -> dict[str | None, object]:
        """Call the function, and return what it gives by name, not yet checked."""
        try:
            result = self.function(model)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"The norm's function failed ({one_line(error)}). {_USAGE}") from error
        if isinstance(result, Mapping):
            return {str(name): _sorted_by_label(part) for name, part in result.items()}
        return {None: _sorted_by_label(result)}

    def _check_layout(self, layout: Layout) -> None:
        """Keep the first layout, and raise ValueError for a later one that differs."""
        if not self.layout:
            self.layout = layout
        if layout != self.layout:
            raise ValueError(
                f"the norm's function gave the shape {_describe(layout)} for one fit and "
                f"{_describe(self.layout)} for another; read something that every fit has alike"
            )


def _sorted_by_label(part: object) -> object:
    """Sort a Series or a frame by its labels, so that like is compared with like."""
    if not isinstance(part, pd.Series | pd.DataFrame):
        return part
    labelled: pd.Series | pd.DataFrame = part
    for axis, labels in enumerate(_axis_labels(part)):
        labelled = labelled.take(np.argsort(labels, kind="stable"), axis=axis)
    return labelled


def _axis_labels(part: object) -> list[list[str]]:
    """The labels along each axis of a Series or a frame. Anything else has none."""
    if not isinstance(part, pd.Series | pd.DataFrame):
        return []
    return [list(map(str, axis)) for axis in part.axes]


def _finite_array(part: object) -> Array:
    """The part as an array of floats. Raises InputError unless it holds finite numbers."""
    try:
        if isinstance(part, sparse.sparray | sparse.spmatrix):
            values = np.asarray(part.toarray())
        else:
            values = np.asarray(part)
    except Exception as error:  # arrays of several shapes, or a tensor that tracks gradients
        message = f"The norm's function gave no array ({one_line(error)}). {_USAGE}"
        raise InputError(message) from None
    if values.dtype.kind not in "biuf":
        raise InputError(f"The norm's function gave {part!r:.60}, which is no number. {_USAGE}")
    if not np.isfinite(values).all():
        raise InputError(f"The norm's function gave NaN or infinite values. {_USAGE}")
    return values.astype(float)


def _describe(layout: Layout) -> str:
    """A layout in at most 100 characters, for a message."""
    descriptions: dict[str | None, object] = {}
    for name, (shape, labels) in layout.items():
        descriptions[name] = (shape, *labels) if labels else shape
    is_lone_array = None in descriptions
    text = str(descriptions[None] if is_lone_array else descriptions)
    return text[:100]
