"""Training someone else's estimator pass by pass, through its `partial_fit`."""

import inspect
from collections.abc import Iterator

import numpy as np

from stabexp._types import Array, Estimator, Features
from stabexp.adapters import seeding, settings
from stabexp.adapters.fits import ModelFit
from stabexp.adapters.target import Target
from stabexp.data import rows


def train_in_passes(
    model: Estimator, target: Target, X: Features, y: Array, passes: int, open_seeds: set[str]
) -> Iterator[ModelFit]:
    """The model after each call of partial_fit. The next call changes that same model.

    `open_seeds` names the seeds that the user left as None, and that the model holds as integers.
    """
    keywords = {}
    if target.classes and "classes" in inspect.signature(model.partial_fit).parameters:
        keywords["classes"] = _classes_argument(model, target)
    for passes_done in range(passes):
        _keep_generators_running(model, passes_done)
        if passes_done:  # with None, each call would have drawn new numbers
            seeding.advance_seeds(model, open_seeds)
        model.partial_fit(rows.copy(X), y.copy(), **keywords)
        yield ModelFit(model, target, X, y)


def _keep_generators_running(model: Estimator, passes_done: int) -> None:
    """Turn each integer seed of scikit-learn's incremental learners into a generator.

    They start again from an integer in each partial_fit, and so would repeat one order of rows.
    Other classes may accept only an integer, or need the same draws in each call, so theirs stay.
    """
    for _, part in settings.parts(model):
        seed = vars(part).get("random_state")
        if not isinstance(seed, int | np.integer) or not _has_scikit_partial_fit(part):
            continue
        # A part that appeared during a pass has already used the start of its seed's stream.
        key = int(seed) if passes_done == 0 else [int(seed), passes_done]
        part.random_state = np.random.RandomState(key)


def _has_scikit_partial_fit(part: settings.Part) -> bool:
    """Whether the part's class, or one that it derives from, has a partial_fit of scikit-learn."""
    return any(
        kind.__module__.startswith("sklearn.") and "partial_fit" in vars(kind)
        for kind in type(part).__mro__
    )


def _classes_argument(model: Estimator, target: Target) -> Array | list[Array]:
    """What partial_fit takes as `classes`. For several target columns there are two conventions."""
    from sklearn.multioutput import MultiOutputClassifier
    from sklearn.neural_network import MLPClassifier

    if len(target.classes) == 1:
        return target.classes[0]
    for _, part in settings.parts(model):  # the outermost of the two kinds gets the argument
        if isinstance(part, MultiOutputClassifier):
            break
        if isinstance(part, MLPClassifier):  # its classes are the columns of a multilabel target
            return np.arange(len(target.classes))
    return list(target.classes)
