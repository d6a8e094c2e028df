"""The loss in which risks, gaps and changes of loss are measured."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import Pipeline

from stabexp._types import Array, Features
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.errors import InputError, check_choice, one_line
from stabexp.theory.losses import LOSSES, Loss, Poisson, get_loss

# Losses of a classifier that are no function of one score: the outputs they need, and their bound.
_OF_CLASSES = {
    "zero_one": ("labels", 1.0),
    "brier": ("probabilities", 2.0),
    "log_loss": ("probabilities", -float(np.log(1e-15))),
}


@dataclass(frozen=True)
class Scoring:
    """A loss of the theory, a loss on classes, or the user's function of (y_true, y_predicted)."""

    name: str
    target: Target
    theory: Loss | None = None
    function: Callable[[Array, Array], Any] | None = None

    @property
    def kind(self) -> str:
        """The outputs that it needs."""
        if self.function:
            return "labels" if self.target.classes else "scores"
        return "scores" if self.theory else _OF_CLASSES[self.name][0]

    @property
    def largest(self) -> float | None:
        """M, if it holds for every model."""
        return None if self.theory or self.function else _OF_CLASSES[self.name][1]

    def losses(self, fits: Fits, X: Features, y: Array) -> Array:
        """The loss of each fit at each row."""
        if self.function:
            return np.array([self._call(y, predicted) for predicted in fits.predictions(X)])
        return self._of_outputs(fits.outputs(X, self.kind), self.target.encode(y)[None])

    def own_losses(self, fits: LinearFits, X: Features, y: Array) -> Array:
        """The loss of fit k at row k."""
        if self.function:
            return self._call(y, fits.own_predictions(X))
        return self._of_outputs(fits.own_outputs(X, self.kind), self.target.encode(y)[:, None])[
            :, 0
        ]

    def at_zero(self, y: Array) -> Array:
        """The loss of the score 0 on each target; NaN unless it is a loss of the score."""
        targets = self.target.encode(y)[None]
        return self._of_outputs(0 * targets, targets)[0] if self.theory else np.full(len(y), np.nan)

    def _call(self, y: Array, predicted: Array) -> Array:
        assert self.function
        try:
            values = np.asarray(self.function(y.copy(), predicted.copy()), dtype=float)
        except Exception as error:
            raise InputError(
                f"loss(y_true, y_predicted) failed ({one_line(error)}). It gets two arrays, and "
                "must give one number for each row."
            ) from error
        if values.shape != (len(y),) or not np.isfinite(values).all():
            raise InputError(
                "loss(y_true, y_predicted) must give one finite number for each row, "
                f"but gave shape {values.shape} for {len(y)} rows."
            )
        return values

    def _of_outputs(self, outputs: Array, targets: Array) -> Array:
        if self.theory:
            targets = 2 * targets - 1 if self.target.classes else targets
            values = self.theory.value(outputs, targets)
        elif self.name == "zero_one":
            return np.asarray((outputs != targets).any(axis=-1), dtype=float)
        elif self.name == "brier":
            values = (outputs - targets) ** 2
        else:
            if self.target.is_binary:
                outputs, targets = np.where(targets == 1, outputs, 1 - outputs), np.ones(1)
            values = -targets * np.log(np.maximum(outputs, 1e-15))
        return values[..., 0] if values.shape[-1] == 1 else np.asarray(values.sum(axis=-1))


def choose_scoring(choice: Any, own: "str | Loss | None", target: Target, y: Array) -> Scoring:
    """The user's choice, else the learner's own loss, else the 0/1 or the squared loss."""
    if callable(choice):
        return Scoring(getattr(choice, "__name__", "custom"), target, function=choice)
    if choice is None and own is not None and (target.is_binary or not target.classes):
        choice = own
    elif choice is None:
        choice = "zero_one" if target.classes else "squared"
    if not isinstance(choice, Loss) and check_choice("loss", choice, [*LOSSES, *_OF_CLASSES]):
        if choice in _OF_CLASSES:
            if not target.classes or (choice != "zero_one" and len(target.classes) > 1):
                raise InputError(
                    f"The loss {choice!r} needs a classifier with one target. "
                    "Use 'squared', 'absolute' or 'huber' for a regressor."
                )
            return Scoring(choice, target)
        choice = own if own is not None and get_loss(own).name == choice else choice
    loss = get_loss(choice)
    signs = rows.is_numeric(y) and bool(np.isin(y, (-1, 1)).all())
    if not target.is_binary and (target.classes or (loss.margin and not signs)):
        raise InputError(
            f"The loss {loss.name!r} does not suit this target. Use 'zero_one', 'brier' or "
            "'log_loss' for classes, and 'squared', 'absolute' or 'huber' for numbers."
        )
    return Scoring(loss.name, target, loss)


def for_held_out(estimator: Any, fit: Fits) -> Scoring:
    """A loss that tells a badly predicted row from one that is only just wrong."""
    target = fit.target
    if not target.classes:
        if isinstance(
            estimator[-1] if isinstance(estimator, Pipeline) else estimator, PoissonRegressor
        ):
            return Scoring("poisson_deviance", target, function=_poisson_deviance)
        return Scoring("squared", target, get_loss("squared"))
    if len(target.classes) == 1 and fit.offers("probabilities"):
        return Scoring(
            "log_loss", target, get_loss("logistic") if isinstance(fit, LinearFits) else None
        )
    if target.is_binary and fit.offers("scores"):
        return Scoring("hinge", target, get_loss("hinge"))
    return Scoring("zero_one", target)


def _poisson_deviance(y: Array, mean: Array) -> Array:
    return 2 * Poisson().value(np.log(mean), y)
