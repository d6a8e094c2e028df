"""A learner from the words of a command line: a preset, `package.module:Name` or `file.py:name`."""

import ast
import importlib
import sys
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from sklearn.linear_model import LogisticRegression, Ridge

from stabexp._types import Estimator, LearnerLike
from stabexp.adapters import presets, settings
from stabexp.adapters.intake import is_function_of_n
from stabexp.adapters.penalty_settings import logistic_at
from stabexp.errors import InputError, check_choice, check_number, one_line

Settings = Mapping[str, object]  # as given with --set


_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf")}


def parse_settings(assignments: Sequence[str]) -> dict[str, object]:
    """NAME=VALUE pairs. A value is a Python literal if it reads as one, and otherwise text."""
    parsed = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not name or not equals:
            raise InputError(f"--set takes NAME=VALUE, such as lam=0.01, but got {assignment!r}.")
        try:
            parsed[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            parsed[name] = _WORDS.get(text.lower(), text)
    return parsed


def from_spec(spec: str, chosen: Settings, *, has_classes: bool | None) -> LearnerLike:
    """The learner that `spec` names. `has_classes` is None where there is no target to suit."""
    if ":" in spec:
        return configured(_imported(spec), chosen)
    check_choice("learner", spec, [*presets.NAMES, "package.module:Name", "file.py:name"])
    estimator = presets.preset(spec, has_classes=has_classes, loss=chosen.get("loss"))
    return configured(estimator, chosen)


def suited(
    chosen: Settings, *, lam: float, classes: int, outputs: int, weighted: bool = False
) -> LearnerLike:
    """The default learner: ridge for numbers and logistic regression for classes, at a fixed λ."""
    if classes <= 2 and outputs == 1 and not weighted:  # our own learners take no weights
        spec = "logistic" if classes else "ridge"
        return from_spec(spec, {"lam": lam, **chosen}, has_classes=None)
    if classes and outputs > 1:
        raise InputError("There is no default learner for several class targets. Pass --learner.")
    other_settings = {name: value for name, value in chosen.items() if name != "lam"}
    return _AtFixedLam(check_number("lam", chosen.get("lam", lam)), bool(classes), other_settings)


@dataclass(frozen=True)
class _AtFixedLam:
    """A function from n to scikit-learn's ridge or logistic regression with the paper's λ."""

    lam: float
    classifies: bool
    chosen: Settings

    def __call__(self, n: int) -> Estimator:
        estimator = Ridge(alpha=n * self.lam, fit_intercept=False)
        if self.classifies:
            strength = logistic_at(n, self.lam, by_C="C" in self.chosen)
            estimator = LogisticRegression(
                **strength, fit_intercept=False, solver="newton-cg", tol=1e-10
            )
        return _with_settings(estimator, self.chosen)


def configured(learner: LearnerLike, chosen: Settings) -> LearnerLike:
    """An estimator, an estimator's class or a function of n, with these settings."""
    if not chosen:
        return learner
    if is_function_of_n(learner):
        return lambda n: _instance_with_settings(learner(n), chosen)
    return _instance_with_settings(learner, chosen)


def _instance_with_settings(estimator_or_class: Any, chosen: Settings) -> Estimator:
    if not isinstance(estimator_or_class, type):
        return _with_settings(estimator_or_class, chosen)
    try:
        estimator: Estimator = estimator_or_class(**chosen)
    except Exception as error:  # nested names such as step__alpha are set afterwards
        try:
            estimator = estimator_or_class()
        except Exception:
            raise InputError(f"--set does not suit the learner ({one_line(error)}).") from None
        return _with_settings(estimator, chosen)
    return estimator


def _with_settings(estimator: Estimator, chosen: Settings) -> Estimator:
    """A copy of the estimator with these settings, each of which it must already have."""
    estimator = settings.unfitted_copy(estimator)
    has_set_params = hasattr(estimator, "set_params")
    known = estimator.get_params() if has_set_params else vars(estimator)
    for name in chosen:
        check_choice("setting", name, known)
    if has_set_params:
        estimator = estimator.set_params(**chosen)
    else:
        vars(estimator).update(chosen)
    return estimator


def _imported(spec: str) -> Any:
    """Whatever the module holds under that name. `intake` checks that it is a learner."""
    place, _, dotted_name = spec.rpartition(":")
    try:
        if place.endswith(".py"):
            module = _run_file(Path(place))
        else:
            sys.path.append(str(Path.cwd()))  # as `python -m` would find it
            module = importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The learner's module {place} cannot be loaded ({one_line(error)}). "
            "Give package.module:Name or file.py:name."
        ) from None
    names = dotted_name.split(".")
    if not hasattr(module, names[0]):
        public_names = [name for name in dir(module) if not name.startswith("_")]
        check_choice(f"name in {place}", names[0], public_names)
    try:
        return reduce(getattr, names, module)
    except AttributeError as error:
        raise InputError(f"{place} has no {dotted_name} ({error}). Check the name.") from None


def _run_file(path: Path) -> types.ModuleType:
    # It is compiled from the source, since cached bytecode can miss an edit within the same second.
    code = compile(path.read_bytes(), str(path), "exec")
    module = types.ModuleType(f"stabexp_learner_{path.stem.replace('.', '_')}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    sys.path.append(str(path.resolve().parent))  # for the files beside it
    exec(code, vars(module))
    return module
