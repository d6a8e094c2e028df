"""Fresh copies of someone else's estimator, and the settings nested anywhere inside it."""

import contextlib
import copy
import inspect
import random
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from stabexp.adapters import pytorch

_SEED_NAMES = ("random_state", "seed")


def fresh(estimator: Any) -> Any:
    """An unfitted copy that shares nothing with `estimator`, so a warm start has no effect."""
    if hasattr(estimator, "get_params"):
        # clone refuses an __init__ that alters its arguments; then a deep copy must do.
        with contextlib.suppress(RuntimeError, TypeError, AttributeError):
            if (cloned := clone(estimator)) is not estimator:
                return cloned
    return copy.deepcopy(estimator)


def fitted(estimator: Any, X: Any, y: Any, weights: Any = None) -> Any:
    """Fit in place, and give the model: `fit` may return itself, nothing or a new object."""
    more = {} if weights is None else {weight_keyword(estimator): weights.copy()}
    returned = estimator.fit(X, y, **more)
    return returned if hasattr(returned, "predict") else estimator


def weight_keyword(estimator: Any) -> str:
    """How its `fit` takes weights, if it does. A pipeline gives them to its last step."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (inner := weight_keyword(last)) and f"{name}__{inner}"
    taken = inspect.signature(estimator.fit).parameters
    if "sample_weight" in taken:
        return "sample_weight"
    # Searches and other wrappers hand their keywords on to the one estimator that they hold.
    held = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    hands_on = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    return weight_keyword(held) if hands_on and hasattr(held, "fit") else ""


def as_fitted(estimator: Any, X: Any, **attributes: Any) -> Any:
    """A copy with the `attributes` that a fit on X sets, and what scikit-learn notes of X."""
    model = copy.copy(estimator)
    vars(model).update(attributes, n_features_in_=X.shape[1])
    if all(isinstance(name, str) for name in getattr(X, "columns", [0])):
        model.feature_names_in_ = np.asarray(X.columns, dtype=object)
    return model


def forget_warm_starts(estimator: Any) -> None:
    """Drop what a deep copy kept of an earlier fit, where the next fit would start from it."""
    for _, part in parts(estimator):
        if vars(part).get("warm_start") and hasattr(part, "get_params"):
            part.__dict__ = dict(vars(fresh(part)))


def parts(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The estimator, and each estimator or splitter in its steps, grids and other settings."""
    if depth > 20:
        return
    if isinstance(value, dict):
        children = [(f"{path}{key}__", item) for key, item in value.items()]
    elif isinstance(value, tuple) and len(value) > 1 and isinstance(value[0], str):
        children = [(f"{path.removesuffix('steps__')}{value[0]}__", value[1])]  # a named step
    elif isinstance(value, list | tuple):
        children = [(path, item) for item in value]
    elif _is_part(value):
        yield path, value
        if isinstance(value, FrozenEstimator):  # a clone shares its content with the user's object
            return
        children = [(f"{path}{key}__", item) for key, item in vars(value).items()]
    else:
        return
    for child_path, child in children:
        if not isinstance(child, str | int | float | None):
            yield from parts(child, child_path, depth + 1)


def _is_part(value: Any) -> bool:
    marks = ("fit", "get_params", "get_n_splits")
    is_instance = hasattr(value, "__dict__") and not isinstance(value, type)
    return is_instance and any(hasattr(type(value), mark) for mark in marks)


def nested(estimator: Any, *names: str) -> list[tuple[str, dict[str, Any], str]]:
    """(full name, the owner's attributes, name) for each nested setting with one of `names`."""
    return [
        (path + name, vars(part), name)
        for path, part in parts(estimator)
        for name in names
        if name in vars(part)
    ]


def has_seed(estimator: Any, *, fixed: bool) -> bool:
    """Whether some seed inside is set by the user (`fixed`), or left open."""
    seeds = [own[name] for _, own, name in nested(estimator, *_SEED_NAMES)]
    return any((seed is not None) == fixed for seed in seeds) or (
        fixed and bool(_generators(estimator) or _other_seeds(estimator))
    )


def _generators(estimator: Any) -> list[tuple[dict[str, Any], str]]:
    """Generators held under any name. Each copy starts from their state, as from a fixed seed."""
    return [
        (vars(part), name)
        for _, part in parts(estimator)
        for name, value in vars(part).items()
        if isinstance(value, np.random.Generator | np.random.RandomState)
    ]


def _other_seeds(estimator: Any) -> list[tuple[Any, dict[str, Any], str]]:
    """(part, holder, name) for fixed seeds with other names, or kept among a part's **kwargs."""
    found = []
    for _, part in parts(estimator):
        own = vars(part)
        for holder in [own, *(value for value in own.values() if isinstance(value, dict))]:
            found += [
                (part, holder, name)
                for name, value in holder.items()
                if isinstance(name, str)
                and (name in (*_SEED_NAMES, "rng") or name.endswith("_seed"))
                if isinstance(value, int | np.integer | str) and str(value).isdigit()
                if holder is not own or name not in _SEED_NAMES
            ]
    return found


def set_seeds(estimator: Any, seed: int, *, fixed_too: bool) -> None:
    """Give each open seed its own value. A seed that the user fixed is part of the learner."""
    others = _other_seeds(estimator)
    open_ = {id(part) for part, *_ in others if vars(part).get("random_state", 0) is None}
    for offset, (_, own, name) in enumerate(nested(estimator, *_SEED_NAMES)):
        if own[name] is None or (fixed_too and isinstance(own[name], int | np.integer)):
            own[name] = (seed + offset * 1_000_003) % 2**31
    for part, holder, name in others:
        if fixed_too:
            holder[name] = main if isinstance(main := vars(part).get("random_state"), int) else seed
        elif holder is not vars(part) and name in ("seed", "random_seed") and id(part) in open_:
            part.random_state = holder[name]  # two names for one seed must not disagree
    for offset, (own, name) in enumerate(_generators(estimator) if fixed_too else ()):
        own[name] = type(own[name])(np.random.MT19937([seed, offset]))


@contextlib.contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Seed NumPy's, Python's and PyTorch's global generators, and restore them afterwards."""
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        with pytorch.seeded(seed):
            yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)


def swallowed_interrupt(warning: Any) -> bool:
    """scikit-learn's networks catch Ctrl-C and return half-trained, with only this warning."""
    return "interrupted by user" in str(warning)


def tolerances(estimator: Any) -> list[tuple[str, dict[str, Any], str]]:
    """The nested `tol` settings that can be tightened."""
    return [
        s for s in nested(estimator, "tol") if isinstance(s[1]["tol"], float) and s[1]["tol"] > 0
    ]


def stops_early(estimator: Any) -> bool:
    """Whether the number of iterations depends on a validation score or on slow progress."""
    return any(
        own[name] for _, own, name in nested(estimator, "early_stopping", "n_iter_no_change")
    )


def validates(estimator: Any) -> str:
    """The setting by which it holds back some of its own rows, if it does."""
    stops = [name for name, own, key in nested(estimator, "early_stopping") if own[key] is True]
    return next(iter([name for name, *_ in nested(estimator, "cv")] + stops), "")


def iterations(model: Any) -> float:
    """`n_iter_` of the model, or of the one that predicts inside it; else NaN."""
    for name in ("best_estimator_", "regressor_"):
        model = getattr(model, name, model)
    if isinstance(model, Pipeline):
        return iterations(model.steps[-1][1])
    for name in ("n_iter_", "n_estimators_"):
        count = np.asarray(getattr(model, name, None))
        if count.size and count.dtype.kind in "iuf":
            return float(count.max())
    return np.nan


def recorded(estimator: Any) -> dict[str, Any]:
    """The settings that are plain numbers or words."""
    if hasattr(estimator, "get_params"):
        values = estimator.get_params()
    else:
        values = getattr(estimator, "__dict__", {})
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
    return {k: v for k, v in plain.items() if isinstance(v, str | int | float) and k[0] != "_"}


def describe(value: Any) -> str:
    """A short `repr` with no memory address, so that equal runs describe themselves alike."""
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(value).split()))
    return text if len(text) <= 500 else text[:497] + "..."
