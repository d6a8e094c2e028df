"""Training someone else's estimator pass by pass, through its `partial_fit`."""

import inspect
from collections.abc import Iterator

from stabexp._types import Array, Estimator, Features
from stabexp.adapters.fits import ModelFit
from stabexp.adapters.target import Target
from stabexp.data import rows


def train_in_passes(
    model: Estimator, target: Target, X: Features, y: Array, passes: int
) -> Iterator[ModelFit]:
    """The model after each call of partial_fit. The next call changes that same model."""
    keywords = {}
    classes = target.classes
    if classes and "classes" in inspect.signature(model.partial_fit).parameters:
        keywords["classes"] = list(classes) if len(classes) > 1 else classes[0]
    for _ in range(passes):
        model.partial_fit(rows.copy(X), y.copy(), **keywords)
        yield ModelFit(model, target, X, y)
