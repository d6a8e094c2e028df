"""Copy, fit, seed and inspect someone else's estimator.

An estimator may hold others, as a pipeline or a search does. These are its parts, and the functions
here find a setting such as `random_state` or `tol` in any of them.
"""

import contextlib
import copy
import inspect
import random
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from stabexp._types import Array, Estimator, Features
from stabexp.adapters import pytorch
from stabexp.adapters.weights import weight_keyword
from stabexp.errors import InputError

T = TypeVar("T")

# An estimator, a transformer or a cross-validation splitter. They have no method in common.
Part: TypeAlias = Any

_PART_METHODS = ("fit", "get_params", "get_n_splits")  # a part has at least one of them
_MOST_NESTING = 20  # also ends the search in an object that refers to itself

_STANDARD_SEED_NAMES = ("random_state", "seed")
_CONSTRUCTOR_SEED_NAMES = (*_STANDARD_SEED_NAMES, "random_seed")
_SEED_SPACING = 1_000_003  # between the seeds of one estimator's parts
_SEED_LIMIT = 2**31

_LONGEST_DESCRIPTION = 500


class Setting(NamedTuple):
    """A setting of some part. Assigning to `holder[name]` changes it in the part itself."""

    full_name: str  # in scikit-learn's `step__setting` notation
    holder: dict[str, Any]  # the attributes of the part
    name: str

    @property
    def value(self) -> Any:
        return self.holder[self.name]


class _NonstandardSeed(NamedTuple):
    """A fixed seed that has an unusual name, or is kept in a dict such as a part's **kwargs."""

    part: Part
    holder: dict[str, Any]  # the attributes of the part, or a dict among them
    name: str


# Copying and fitting.


def unfitted_copy(estimator: T) -> T:
    """An unfitted copy that shares nothing with `estimator`, so a warm start has no effect."""
    if hasattr(estimator, "get_params"):
        # clone refuses an __init__ that alters its arguments; then a deep copy must do.
        with contextlib.suppress(RuntimeError, TypeError, AttributeError):
            cloned: T = clone(estimator)
            if cloned is not estimator:
                return cloned
    return copy.deepcopy(estimator)


def fit_in_place(
    estimator: Estimator, X: Features, y: Array, weights: Array | None = None
) -> Estimator:
    """Fit the estimator in place, and return the fitted model.

    Its `fit` may return the estimator itself, nothing or a new object.
    """
    keywords = {}
    if weights is not None:
        keywords[weight_keyword(estimator)] = weights.copy()
    try:
        returned: Estimator = estimator.fit(X, y, **keywords)
    except UnsetMetadataPassedError as error:
        # scikit-learn's message ends with the call to make, so it is given whole.
        raise InputError(
            f"Metadata routing is on, so each part must say whether it takes the weights: {error}"
        ) from None
    return returned if hasattr(returned, "predict") else estimator


def as_fitted(estimator: T, X: Features, **attributes: object) -> T:
    """A shallow copy that looks fitted on X, with these fitted `attributes`, such as `coef_`.

    It also gets the number and the names of the features, as scikit-learn records them.
    """
    model = copy.copy(estimator)
    vars(model).update(attributes, n_features_in_=X.shape[1])
    columns = getattr(X, "columns", None)
    if columns is not None and all(isinstance(name, str) for name in columns):
        vars(model)["feature_names_in_"] = np.asarray(columns, dtype=object)
    return model


def forget_warm_starts(estimator: Estimator) -> None:
    """Drop what a deep copy kept of an earlier fit, where the next fit would start from it."""
    for _, part in parts(estimator):
        if vars(part).get("warm_start") and hasattr(part, "get_params"):
            part.__dict__ = dict(vars(unfitted_copy(part)))


# Finding the parts and their settings.


def parts(value: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, Part]]:
    """The estimator, and each estimator or splitter in its steps, grids and other attributes.

    Each comes after its path, such as "ridge__", which is the prefix of its settings' full names.
    """
    if depth > _MOST_NESTING:
        return
    if isinstance(value, dict):
        children = [(f"{path}{key}__", item) for key, item in value.items()]
    elif isinstance(value, tuple) and len(value) > 1 and isinstance(value[0], str):
        step_name, step = value[:2]
        children = [(f"{path.removesuffix('steps__')}{step_name}__", step)]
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


def _is_part(value: object) -> bool:
    is_instance = hasattr(value, "__dict__") and not isinstance(value, type)
    return is_instance and any(hasattr(type(value), method) for method in _PART_METHODS)


def _settings_named(estimator: Estimator, *names: str) -> list[Setting]:
    """The settings with one of these names, in all the parts of the estimator."""
    matches = []
    for path, part in parts(estimator):
        attributes = part.__dict__
        for name in names:
            if name in attributes:
                matches.append(Setting(path + name, attributes, name))
    return matches


# Seeds. An open seed is one that is None; a fixed seed is one that the user has set.


def has_seed(estimator: Estimator, *, fixed: bool) -> bool:
    """Whether some part has a fixed seed, or with `fixed=False` whether some has an open one."""
    seeds = [setting.value for setting in _settings_named(estimator, *_STANDARD_SEED_NAMES)]
    if not fixed:
        return any(seed is None for seed in seeds)
    if any(seed is not None for seed in seeds):
        return True
    return bool(_generators(estimator) or _nonstandard_seeds(estimator))


def open_seed_names(estimator: Estimator) -> set[str]:
    """The full names of the seeds that are open."""
    seeds = _settings_named(estimator, *_STANDARD_SEED_NAMES)
    return {setting.full_name for setting in seeds if setting.value is None}


def advance_seeds(estimator: Estimator, full_names: set[str]) -> None:
    """Replace each of these integer seeds by one that is derived from it."""
    for setting in _settings_named(estimator, *_STANDARD_SEED_NAMES):
        if setting.full_name in full_names and isinstance(setting.value, int):
            next_seed = np.random.default_rng([setting.value, 1]).integers(_SEED_LIMIT)
            setting.holder[setting.name] = int(next_seed)


def set_seeds(estimator: Estimator, seed: int, *, fixed_too: bool) -> None:
    """Give each open seed a value of its own, derived from `seed`.

    A fixed seed is part of the learner, so it is replaced only with `fixed_too`.
    """
    if fixed_too:
        _set_default_seeds(estimator, seed)
    nonstandard_seeds = _nonstandard_seeds(estimator)
    # These are listed first, while it can still be seen that their `random_state` was open.
    aliases = [entry for entry in nonstandard_seeds if _is_alias_of_open_random_state(entry)]

    for position, setting in enumerate(_settings_named(estimator, *_STANDARD_SEED_NAMES)):
        is_integer = isinstance(setting.value, int | np.integer)
        if setting.value is None or (fixed_too and is_integer):
            setting.holder[setting.name] = (seed + position * _SEED_SPACING) % _SEED_LIMIT

    if not fixed_too:
        for part, holder, name in aliases:
            part.random_state = holder[name]  # two names for one seed must not disagree
        return

    for part, holder, name in nonstandard_seeds:
        random_state = vars(part).get("random_state")
        holder[name] = random_state if isinstance(random_state, int) else seed
    for position, setting in enumerate(_generators(estimator)):
        generator_type = type(setting.value)
        setting.holder[setting.name] = generator_type(np.random.MT19937([seed, position]))


def _set_default_seeds(estimator: Estimator, seed: int) -> None:
    """Set each seed that a constructor takes, but that its object shows no value for.

    CatBoost stores only the settings that were passed, and otherwise uses the seed 0. Such a
    default acts as a fixed seed.
    """
    for _, part in list(parts(estimator)):
        parameters = _constructor_parameters(part)
        names = [name for name in _CONSTRUCTOR_SEED_NAMES if name in parameters]
        if not names or _shows_seed(part):
            continue
        name = names[0]  # any others are its synonyms, and CatBoost refuses to be given two
        attributes = part.__dict__
        stored_names = [stored for stored in (name, f"_{name}") if stored in attributes]
        if stored_names:
            if attributes[stored_names[0]] is None:
                attributes[stored_names[0]] = seed
        elif hasattr(part, "set_params"):
            # scikit-learn's own set_params refuses a setting that is not stored.
            with contextlib.suppress(AttributeError, ValueError):
                part.set_params(**{name: seed})


def _constructor_parameters(part: Part) -> list[str]:
    """The names that the part's constructor takes, and those of a base that gets its **kwargs."""
    names: list[str] = []
    for kind in type(part).__mro__:
        constructor = vars(kind).get("__init__")
        if not inspect.isfunction(constructor):
            continue
        parameters = inspect.signature(constructor).parameters
        names += parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return names


def _shows_seed(part: Part) -> bool:
    """Whether the part itself holds a seed or a generator that `set_seeds` finds."""
    if any(name in part.__dict__ for name in _STANDARD_SEED_NAMES):
        return True
    if any(setting.holder is part.__dict__ for setting in _generators(part)):
        return True
    return any(seed.part is part for seed in _nonstandard_seeds(part))


def _generators(estimator: Estimator) -> list[Setting]:
    """The random generators held under any name.

    Each copy of the estimator starts from their state, so they act as fixed seeds.
    """
    generators = []
    for path, part in parts(estimator):
        attributes = part.__dict__
        for name, value in attributes.items():
            if isinstance(value, np.random.Generator | np.random.RandomState):
                generators.append(Setting(f"{path}{name}", attributes, name))
    return generators


def _nonstandard_seeds(estimator: Estimator) -> list[_NonstandardSeed]:
    """The fixed seeds other than attributes with a standard name."""
    seeds = []
    for _, part in parts(estimator):
        attributes = part.__dict__
        for name, value in attributes.items():
            if _is_fixed_seed(name, value) and name not in _STANDARD_SEED_NAMES:
                seeds.append(_NonstandardSeed(part, attributes, name))
        dicts = [value for value in attributes.values() if isinstance(value, dict)]
        for holder in dicts:
            for name, value in holder.items():
                if _is_fixed_seed(name, value):
                    seeds.append(_NonstandardSeed(part, holder, name))
    return seeds


def _is_fixed_seed(name: object, value: object) -> bool:
    """Whether the name is that of a seed, and the value a whole number or the digits of one."""
    if not isinstance(name, str):
        return False
    if not (name in (*_STANDARD_SEED_NAMES, "_random_state", "rng") or name.endswith("_seed")):
        return False
    return isinstance(value, int | np.integer | str) and str(value).isdigit()


def _is_alias_of_open_random_state(seed: _NonstandardSeed) -> bool:
    """Whether a seed among a part's **kwargs is another name for its open `random_state`."""
    attributes = seed.part.__dict__
    is_alias = seed.holder is not attributes and seed.name in ("seed", "random_seed")
    return is_alias and "random_state" in attributes and attributes["random_state"] is None


@contextlib.contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Seed NumPy's, Python's and PyTorch's global generators, and restore them afterwards.

    It surrounds all work with someone else's model, so it also explains PyTorch's type errors.
    """
    numpy_state = np.random.get_state()  # noqa: NPY002
    python_state = random.getstate()
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        with pytorch.seeded(seed), pytorch.explaining_mismatches():
            yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)


# How the solver stops.


def is_swallowed_interrupt(warning: Warning | str) -> bool:
    """Whether a warning says that a fit caught Ctrl-C.

    scikit-learn's networks then return half-trained, and this warning is the only sign of it.
    """
    return "interrupted by user" in str(warning)


def tolerances(estimator: Estimator) -> list[Setting]:
    """The `tol` settings that can be tightened."""
    return [
        setting
        for setting in _settings_named(estimator, "tol")
        if isinstance(setting.value, float) and setting.value > 0
    ]


def stops_early(estimator: Estimator) -> bool:
    """Whether the number of iterations depends on a validation score or on slow progress."""
    stopping_rules = _settings_named(estimator, "early_stopping", "n_iter_no_change")
    return any(setting.value for setting in stopping_rules)


def validation_setting(estimator: Estimator) -> str:
    """The full name of a setting by which a fit holds back rows to validate on.

    The result is an empty string if there is no such setting.
    """
    splitters = _settings_named(estimator, "cv")
    if splitters:
        return splitters[0].full_name
    for setting in _settings_named(estimator, "early_stopping"):
        if setting.value is True:
            return setting.full_name
    return ""


def iteration_count(model: object) -> float:
    """The number of iterations of a fitted model, or of the one that predicts inside it, or NaN."""
    for inner_model in ("best_estimator_", "regressor_"):
        model = getattr(model, inner_model, model)
    if isinstance(model, Pipeline):
        _, last_step = model.steps[-1]
        return iteration_count(last_step)
    for name in ("n_iter_", "n_estimators_"):
        counts = np.asarray(getattr(model, name, None))
        if counts.size and counts.dtype.kind in "iuf":
            return float(counts.max())
    return np.nan


# What a result records of the estimator.


def plain_settings(estimator: Estimator) -> dict[str, str | float]:
    """The public settings whose values are plain numbers or text."""
    if hasattr(estimator, "get_params"):
        all_settings = estimator.get_params()
    else:
        all_settings = getattr(estimator, "__dict__", {})
    plain_settings: dict[str, str | float] = {}
    for name, value in all_settings.items():
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, str | int | float) and not name.startswith("_"):
            plain_settings[name] = value
    return plain_settings


def describe(value: object) -> str:
    """A short `repr` with no memory address, so that equal runs describe themselves alike."""
    text = " ".join(repr(value).split())
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", text)
    if len(text) > _LONGEST_DESCRIPTION:
        return text[: _LONGEST_DESCRIPTION - len("...")] + "..."
    return text
