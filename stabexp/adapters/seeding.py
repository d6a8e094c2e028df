"""Find and set the seeds of someone else's estimator, in all its parts.

An open seed is one that is None. A fixed seed is one that the user has set.
"""

import contextlib
import inspect
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stabexp._types import Estimator
from stabexp.adapters import pytorch
from stabexp.adapters.settings import Part, Setting, parts, settings_named

_STANDARD_SEED_NAMES = ("random_state", "seed")
_CONSTRUCTOR_SEED_NAMES = (*_STANDARD_SEED_NAMES, "random_seed")
_SEED_SPACING = 1_000_003  # between the seeds of one estimator's parts
_SEED_LIMIT = 2**31


class _NonstandardSeed(NamedTuple):
    """A fixed seed that has an unusual name, or is kept in a dict such as a part's **kwargs."""

    part: Part
    holder: dict[str, Any]  # the attributes of the part, or a dict among them
    name: str


def has_seed(estimator: Estimator, *, fixed: bool) -> bool:
    """Whether some part has a fixed seed, or with `fixed=False` whether some has an open one."""
    seeds = [setting.value for setting in settings_named(estimator, *_STANDARD_SEED_NAMES)]
    if not fixed:
        return any(seed is None for seed in seeds)
    if any(seed is not None for seed in seeds):
        return True
    return bool(_generators(estimator) or _nonstandard_seeds(estimator))


def open_seed_names(estimator: Estimator) -> set[str]:
    """The full names of the seeds that are open."""
    seeds = settings_named(estimator, *_STANDARD_SEED_NAMES)
    return {setting.full_name for setting in seeds if setting.value is None}


def advance_seeds(estimator: Estimator, full_names: set[str]) -> None:
    """Replace each of these integer seeds by one that is derived from it."""
    for setting in settings_named(estimator, *_STANDARD_SEED_NAMES):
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

    for position, setting in enumerate(settings_named(estimator, *_STANDARD_SEED_NAMES)):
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
