"""A learner from the words of a command line: a preset, `package.module:Name` or `file.py:name`."""

import ast
import importlib
import sys
import types
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from sklearn.linear_model import LogisticRegression, Ridge

from stabexp.adapters import objectives, ols, settings
from stabexp.errors import InputError, check_choice, check_number, one_line
from stabexp.learners.rerm import RERMClassifier, RERMRegressor
from stabexp.learners.sgd import LinearSGDClassifier, LinearSGDRegressor
from stabexp.theory.losses import LOSSES

_RERM, _SGD = (RERMRegressor, RERMClassifier), (LinearSGDRegressor, LinearSGDClassifier)
# The family, the loss for numbers, the loss for classes, and further settings.
_PRESETS: dict[str, tuple[Any, str, str, dict[str, Any]]] = {
    "ridge": (_RERM, "squared", "squared", {}),
    "logistic": (_RERM, "logistic", "logistic", {}),
    "lp": (_RERM, "squared", "logistic", {"p": 1.5}),
    "svm": (_RERM, "hinge", "hinge", {}),
    "sgd-convex": (_SGD, "huber", "logistic", {}),
    "sgd-strongly-convex": (_SGD, "huber", "logistic", {"lam": 0.05, "radius": 10.0}),
    "sgd-nonconvex": (_SGD, "sigmoid", "sigmoid", {"schedule": "inverse", "step": 4.0}),
}
_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf")}


def parse_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """NAME=VALUE pairs. A value is a Python literal if it reads as one, and otherwise text."""
    found = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not name or not equals:
            raise InputError(f"--set takes NAME=VALUE, such as lam=0.01, but got {assignment!r}.")
        try:
            found[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            found[name] = _WORDS.get(text.lower(), text)
    return found


def from_spec(spec: str, chosen: dict[str, Any], *, has_classes: bool | None) -> Any:
    """`has_classes` is None where there is no file, and so no target to suit."""
    if ":" in spec:
        return configured(_imported(spec), chosen)
    if spec not in (*_PRESETS, "ols"):
        check_choice("learner", spec, [*_PRESETS, "ols", "package.module:Name", "file.py:name"])
    if spec == "ols":
        return configured(ols.LinearRegression(), chosen)
    family, for_numbers, for_classes, more = _PRESETS[spec]
    classes = family is _SGD if has_classes is None else has_classes
    loss = check_choice("loss", chosen.get("loss", for_classes if classes else for_numbers), LOSSES)
    return configured(family[LOSSES[loss].margin](loss=loss, **more), chosen)


def suited(
    chosen: dict[str, Any], *, lam: float, classes: int, outputs: int, weighted: bool = False
) -> Any:
    """Ridge for numbers and logistic regression for classes, at a fixed λ."""
    if classes <= 2 and outputs == 1 and not weighted:  # our own learners take no weights
        return from_spec(
            "logistic" if classes else "ridge", {"lam": lam} | chosen, has_classes=None
        )
    if classes and outputs > 1:
        raise InputError("There is no default learner for several class targets. Pass --learner.")
    rest = {name: value for name, value in chosen.items() if name != "lam"}
    return _AtFixedLam(check_number("lam", chosen.get("lam", lam)), bool(classes), rest)


@dataclass(frozen=True)
class _AtFixedLam:
    lam: float
    classifies: bool
    chosen: dict[str, Any]

    def __call__(self, n: int) -> Any:
        estimator = Ridge(alpha=n * self.lam, fit_intercept=False)
        if self.classifies:
            strength = objectives.logistic_at(n, self.lam, by_C="C" in self.chosen)
            estimator = LogisticRegression(
                **strength, fit_intercept=False, solver="newton-cg", tol=1e-10
            )
        return configured(estimator, self.chosen)


def configured(learner: Any, chosen: dict[str, Any]) -> Any:
    """A copy of an estimator, a class's instance or a function of n, with these settings."""
    if not chosen:
        return learner
    if isinstance(learner, type):
        try:
            return learner(**chosen)
        except Exception as error:  # nested names such as step__alpha are set afterwards
            try:
                learner = learner()
            except Exception:
                raise InputError(f"--set does not suit the learner ({one_line(error)}).") from None
    elif not hasattr(learner, "fit") and callable(learner):
        return lambda n: configured(learner(n), chosen)
    learner = settings.fresh(learner)
    known = learner.get_params() if hasattr(learner, "set_params") else vars(learner)
    for name in chosen:
        check_choice("setting", name, known)
    if hasattr(learner, "set_params"):
        return learner.set_params(**chosen)
    known.update(chosen)
    return learner


def _imported(spec: str) -> Any:
    place, _, name = spec.rpartition(":")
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
    first, *rest = name.split(".")
    if not hasattr(module, first):
        check_choice(f"name in {place}", first, [n for n in dir(module) if n[0] != "_"])
    try:
        return reduce(getattr, [first, *rest], module)
    except AttributeError as error:
        raise InputError(f"{place} has no {name} ({error}). Check the name.") from None


def _run_file(path: Path) -> types.ModuleType:
    # From the source, since cached bytecode can miss an edit made within the same second.
    code = compile(path.read_bytes(), str(path), "exec")
    module = types.ModuleType(f"stabexp_learner_{path.stem.replace('.', '_')}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    sys.path.append(str(path.resolve().parent))  # for the files beside it
    exec(code, vars(module))
    return module
