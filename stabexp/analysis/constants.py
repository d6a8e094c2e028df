"""The constants that a bound may use, and what becomes of those that a learner states."""

import math
from collections.abc import Mapping
from typing import Any

from stabexp.adapters import settings
from stabexp.engine.plan import Cell
from stabexp.errors import Unsupported
from stabexp.learners.linear import LinearModel
from stabexp.theory.claims import THEORY_CONSTANTS
from stabexp.theory.losses import get_loss
from stabexp.theory.stability import PaperStability

_OF_EVERY_CONTEXT = ("n", "delta", "a", "risk", "empirical_risk")
_RESERVED_NAMES = (*THEORY_CONSTANTS, *_OF_EVERY_CONTEXT)
ALPHA_NAMES = ("alpha", "alpha_i", "alpha_rms")


def known_constants(
    cell: Cell, *, has_intercept: bool = False, radius: float | None = None
) -> dict[str, Any]:
    """The learner's settings, and d, B, Y, L, M and R as far as the learner and the data give them.

    `radius` is a measured bound on ‖h‖. It is used only if the learner states no α.
    """
    constants: dict[str, Any] = {}
    plain_settings = settings.plain_settings(cell.learner.estimator)
    if isinstance(cell.learner.estimator, LinearModel) and "kernel" not in plain_settings:
        # Our learners take these only for a kernel.
        plain_settings.pop("degree", None)
        plain_settings.pop("coef0", None)
    for name, value in plain_settings.items():
        # scikit-learn's `alpha`, for one, is not the α of the theory.
        key = f"learner_{name}" if name in _RESERVED_NAMES else name
        constants[key] = value

    derived = _finite(_derived_constants(cell, has_intercept, radius))
    taken = {*derived, *_OF_EVERY_CONTEXT}
    if cell.stated and cell.stated.alpha is not None:
        taken.update(ALPHA_NAMES)
    constants |= derived
    for name, value in _users_constants(cell).items():
        constants[f"learner_{name}" if name in taken else name] = value
    return constants


def overruled_constants(cell: Cell, in_use: Mapping[str, Any]) -> dict[str, float | str]:
    """The stated constants whose names have another value among those `in_use`."""
    overruled = {}
    for name, value in _users_constants(cell).items():
        if name in _RESERVED_NAMES and not _is_same(value, in_use.get(name)):
            overruled[name] = value
    return overruled


def _is_same(stated: float | str, in_use: float | str | None) -> bool:
    if in_use is None or isinstance(stated, str) or isinstance(in_use, str):
        return stated == in_use
    return math.isclose(stated, in_use)


def _finite(constants: Mapping[str, float | str]) -> dict[str, float | str]:
    return {
        name: value
        for name, value in constants.items()
        if isinstance(value, str) or math.isfinite(value)
    }


def _users_constants(cell: Cell) -> dict[str, float | str]:
    if cell.stated is None or isinstance(cell.stated, PaperStability):
        return {}
    return _finite(cell.stated.constants)


def _derived_constants(cell: Cell, has_intercept: bool, radius: float | None) -> dict[str, Any]:
    """The constants of the bounds. One that is not known is left out, or is infinite."""
    B = cell.problem.feature_bound
    if cell.norm.kernel:
        B = cell.norm.kernel.feature_bound(B)
    constant_feature = 1.0 if has_intercept else 0.0
    Y = 1.0 if cell.learner.target.classes else cell.problem.target_bound
    constants: dict[str, Any] = {"d": cell.problem.d, "B": math.hypot(B, constant_feature), "Y": Y}

    stated = cell.stated
    if stated:
        if stated.feature_bound is not None:
            constants["B"] = stated.feature_bound
        elif _has_features_of_its_own(cell):
            constants["B"] = math.inf
        if isinstance(stated, PaperStability):
            constants |= stated.constants
        if stated.alpha is not None:
            constants["R"] = stated.radius
            radius = None if unknown_features(cell) else stated.radius

    loss = cell.scoring.theory
    if loss and radius is not None and cell.learner.outputs == 1:
        B = constants["B"]
        if math.isinf(B):  # a stated B fills the gap
            B = float(_users_constants(cell).get("B", B))
        constants["L"] = loss.lipschitz(B * radius, Y)
        constants["M"] = loss.largest(B * radius, Y)
    elif cell.scoring.largest:
        constants["M"] = cell.scoring.largest
    return constants


def _has_features_of_its_own(cell: Cell) -> bool:
    """Whether the stated α is about a space in which the data's B does not bound the features."""
    stated = cell.stated
    if stated is None or stated.alpha is None:
        return False
    return not (cell.shape.is_affine or cell.norm.is_linear)


def unknown_features(cell: Cell) -> Unsupported | None:
    """Why no B can turn the stated α into a change of the score, or None if one can."""
    stated = cell.stated
    if stated is None or not _has_features_of_its_own(cell):
        return None
    if stated.feature_bound is not None or "B" in stated.constants:
        return None
    return Unsupported(
        "the learner is not affine in X, so the data's bound is not that of its features; "
        "state it as Stability(feature_bound=...)"
    )


def unknown_loss(cell: Cell) -> Unsupported | None:
    """Why no L and M may stand for the measured loss in a bound of the theory, or None."""
    if cell.scoring.function:
        return Unsupported(
            "a loss that is given as a function has no known L or M; name a built-in loss"
        )
    stated = cell.stated
    if stated is None or cell.scoring.theory == get_loss(stated.loss):
        return None
    derived = _finite(_derived_constants(cell, has_intercept=False, radius=None))
    if any(name in _users_constants(cell) and name not in derived for name in ("L", "M")):
        return Unsupported(
            f"the stated L and M are those of the {get_loss(stated.loss).name} loss, and the "
            f"{cell.scoring.name} loss is measured"
        )
    return None
