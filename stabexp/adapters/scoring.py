"""The loss in which risks, gaps and changes of loss are measured."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import Pipeline

from stabexp._types import Array, Estimator, Features
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.errors import InputError, check_choice, one_line
from stabexp.theory.losses import LOSSES, Loss, LossDefinition, Poisson, get_loss
from stabexp.theory.user_loss import UserLoss

# A user's loss: from the true and the predicted targets to one number for each row.
LossFunction: TypeAlias = Callable[[Array, Array], ArrayLike]

_LEAST_PROBABILITY = 1e-15  # the log loss is cut off here


class _ClassLoss(NamedTuple):
    """A classifier's loss that is no function of a single score."""

    outputs: str  # the kind that it needs
    largest: float


_CLASS_LOSSES = {
    "zero_one": _ClassLoss("labels", 1.0),
    "brier": _ClassLoss("probabilities", 2.0),
    "log_loss": _ClassLoss("probabilities", -float(np.log(_LEAST_PROBABILITY))),
}


@dataclass(frozen=True)
class Scoring:
    """A loss of the score (`theory`), the user's `function`, or else the named loss on classes."""

    name: str
    target: Target
    theory: Loss | None = None
    function: LossFunction | None = None

    @property
    def identity(self) -> Hashable:
        """Risks can be compared if this is the same. Two losses of a user may share a name."""
        return self.theory.identity if self.theory else self.name

    @property
    def kind(self) -> str:
        """The kind of outputs that the loss needs."""
        if self.function:
            return "labels" if self.target.classes else "scores"
        return "scores" if self.theory else _CLASS_LOSSES[self.name].outputs

    @property
    def largest(self) -> float | None:
        """M, the largest loss, if that is the same for every model."""
        return None if self.theory or self.function else _CLASS_LOSSES[self.name].largest

    def losses(self, fits: Fits, X: Features, y: Array) -> Array:
        """The loss of each fit at each row, of shape (fits, rows)."""
        if self.function:
            return np.array([self._call(y, predicted) for predicted in fits.predictions(X)])
        return self._of_outputs(fits.outputs(X, self.kind), self.target.encode(y)[None])

    def paired_losses(self, fits: LinearFits, X: Features, y: Array) -> Array:
        """The loss of fit k at row k alone."""
        if self.function:
            return self._call(y, fits.paired_predictions(X))
        outputs = fits.paired_outputs(X, self.kind)
        return self._of_outputs(outputs, self.target.encode(y)[:, None])[:, 0]

    def at_zero(self, y: Array) -> Array:
        """The loss of the score 0 on each target; NaN unless it is a loss of the score."""
        targets = self.target.encode(y)[None]
        if not self.theory:
            return np.full(len(y), np.nan)
        return np.asarray(self._of_outputs(np.zeros_like(targets), targets)[0])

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
        """The losses, summed over the last axis, which counts a model's outputs."""
        if self.theory:
            signed = 2 * targets - 1 if self.target.classes else targets
            values = self.theory.value(outputs, signed)
            if isinstance(self.theory, UserLoss) and np.isinf(values).any():
                raise InputError(
                    f"The loss {self.name!r} overflows at a score of the fit, among scores up to "
                    f"{np.abs(outputs).max():.4g} in size. Scale the data, or write the loss in a "
                    "form that does not overflow."
                )
        elif self.name == "zero_one":
            return np.asarray((outputs != targets).any(axis=-1), dtype=float)
        elif self.name == "brier":
            values = (outputs - targets) ** 2
        elif self.target.is_binary:  # the one column is the probability of the second class
            of_true_class = np.where(targets == 1, outputs, 1 - outputs)
            values = -np.log(np.maximum(of_true_class, _LEAST_PROBABILITY))
        else:
            values = -targets * np.log(np.maximum(outputs, _LEAST_PROBABILITY))
        return values[..., 0] if values.shape[-1] == 1 else np.asarray(values.sum(axis=-1))


def choose_scoring(
    choice: str | Loss | LossDefinition | LossFunction | None,
    learners_loss: str | Loss | LossDefinition | None,
    target: Target,
    y: Array,
) -> Scoring:
    """The user's choice, else the learner's own loss, else the 0/1 or the squared loss."""
    if callable(choice):
        return Scoring(getattr(choice, "__name__", "custom"), target, function=choice)
    has_one_score = target.is_binary or not target.classes
    if choice is None and has_one_score:
        choice = learners_loss
    if choice is None:
        choice = "zero_one" if target.classes else "squared"

    if not isinstance(choice, Loss | LossDefinition):
        name = check_choice("loss", choice, [*LOSSES, *_CLASS_LOSSES])
        if name in _CLASS_LOSSES:
            if not target.classes or (name != "zero_one" and len(target.classes) > 1):
                raise InputError(
                    f"The loss {name!r} needs a classifier with one target. "
                    "Use 'squared', 'absolute' or 'huber' for a regressor."
                )
            return Scoring(name, target)
        if learners_loss is not None and get_loss(learners_loss).name == name:
            choice = learners_loss  # it carries settings such as Huber's tau

    loss = get_loss(choice)
    targets_are_signs = rows.is_numeric(y) and bool(np.isin(y, (-1, 1)).all())
    suits_numbers = not target.classes and (targets_are_signs or not loss.margin)
    if not (target.is_binary or suits_numbers):
        if isinstance(loss, UserLoss) and not target.classes:
            raise InputError(
                f"The loss {loss.name!r} is a function of the margin, which needs two classes, but "
                "the target holds numbers. Use a classifier, or write a Loss with of='residual'."
            )
        raise InputError(
            f"The loss {loss.name!r} does not suit this target. Use 'zero_one', 'brier' or "
            "'log_loss' for classes, and 'squared', 'absolute' or 'huber' for numbers."
        )
    return Scoring(loss.name, target, loss)


def for_held_out(estimator: Estimator, fit: Fits) -> Scoring:
    """A loss for held-out rows, which tells a badly predicted row from one that is just wrong."""
    target = fit.target
    if not target.classes:
        model = estimator[-1] if isinstance(estimator, Pipeline) else estimator
        if isinstance(model, PoissonRegressor):
            return Scoring("poisson_deviance", target, function=_poisson_deviance)
        return Scoring("squared", target, get_loss("squared"))
    if len(target.classes) == 1 and fit.offers("probabilities"):
        # From a linear score, the log loss needs no cut-off.
        has_linear_score = isinstance(fit, LinearFits) and target.is_binary
        of_score = get_loss("logistic") if has_linear_score else None
        return Scoring("log_loss", target, of_score)
    if target.is_binary and fit.offers("scores"):
        return Scoring("hinge", target, get_loss("hinge"))
    return Scoring("zero_one", target)


def _poisson_deviance(y: Array, mean: Array) -> Array:
    return 2 * Poisson().value(np.log(mean), y)
