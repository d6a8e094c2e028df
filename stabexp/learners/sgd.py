"""Stochastic gradient descent on a linear model, from h = 0."""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from stabexp._types import Array
from stabexp.errors import InputError, check_choice, check_count, check_number
from stabexp.learners.linear import LinearClassifier, LinearModel, LinearRegressor, Trained
from stabexp.learners.sgd_run import Run
from stabexp.theory.losses import LOSSES, Loss, get_loss
from stabexp.theory.sgd import Descent, sgd_stability
from stabexp.theory.stability import Problem, Stability

VALUES_A_STEP = 8  # the index stream, the step sizes, and the arrays that α is made from
_SCHEDULES = {"constant": 0.0, "inverse": 1.0, "inverse_sqrt": 0.5}  # η_t = step / t^power


class _SGD(LinearModel):
    def _loss(self) -> Loss:
        check_number("step", self.step)
        check_number("epochs", self.epochs)
        check_number("lam", self.lam, ends="[)")
        check_choice("schedule", self.schedule, _SCHEDULES)
        check_choice("sampling", self.sampling, ("replacement", "shuffle"))
        check_count("batch_size", self.batch_size)
        check_number("momentum", self.momentum, 0, 1, ends="[)")
        if not isinstance(self.average, bool | np.bool_):
            check_number(
                "average (True, False, or the share of the last iterates)",
                self.average,
                0,
                1,
                ends="[]",
            )
        if self.radius is not None:
            check_number("radius", self.radius)
        if not isinstance(self.random_state, np.random.RandomState | None):
            check_count("random_state", self.random_state, 0)
        known = [name for name, loss in LOSSES.items() if loss.margin == self._margin]
        tau = check_number("tau", getattr(self, "tau", 1.0))
        return get_loss(check_choice("loss", self.loss, known), tau)

    def _descent(self, n: int) -> Descent:
        loss, seed = self._loss(), self.random_state
        if self.epochs > 1e4 and self.epochs * n > 1e8:
            raise InputError(
                f"epochs={self.epochs:g} makes {self.epochs * n:.3g} steps at n={n}, which need "
                f"about {8e-9 * VALUES_A_STEP * self.epochs * n:,.3g} GB for each fit. Use fewer "
                "epochs."
            )
        T = check_count(f"The number of steps, round(epochs·n) at n={n},", round(self.epochs * n))
        if self.batch_size > n:
            raise InputError(
                f"batch_size={self.batch_size} is above the sample's {n} rows. Use at most {n}."
            )
        if isinstance(seed, np.random.RandomState | None):
            seed = check_random_state(seed).randint(2**31)
        rng = np.random.default_rng(seed)
        if self.sampling == "shuffle":
            stream = np.concatenate([rng.permutation(n) for _ in range(math.ceil(T / n))])[:T]
        else:
            stream = rng.integers(n, size=T)
        return Descent(
            loss=loss,
            steps=self.step
            / np.arange(1.0, math.ceil(T / self.batch_size) + 1) ** _SCHEDULES[self.schedule],
            stream=stream,
            schedule=self.schedule,
            shuffled=self.sampling == "shuffle",
            lam=float(self.lam),
            radius=math.inf if self.radius is None else float(self.radius),
            batch=int(self.batch_size),
            momentum=float(self.momentum),
            average=float(self.average),
        )

    def _train(self, X: Array, y: Array) -> Trained:
        return Run(X, y, self._descent(len(y)))

    def index_stream(self, n: int) -> Array:
        """The rows that a run on `n` examples visits, in order. It needs an integer seed."""
        check_count("random_state", self.random_state, 0)
        return self._descent(check_count("n", n)).stream

    def stability(self, problem: Problem) -> Stability:
        """The loss, the radius and Proposition 4's α_i for the stream of this `random_state`."""
        return sgd_stability(self._descent(problem.n), problem)


class LinearSGDRegressor(_SGD, LinearRegressor):
    """SGD on loss + lam‖h‖² from h = 0, with no intercept.

    Parameters
    ----------
    loss : "squared", "absolute" or "huber", which is quadratic up to `tau`.
    step, schedule : step t has the size `step`, step/t or step/√t for "constant", "inverse" or
        "inverse_sqrt".
    epochs : the run visits round(epochs·n) rows.
    sampling : "replacement", or "shuffle" for a new order each epoch.
    radius : each iterate is projected on the ball of this radius.
    batch_size : a step takes the mean gradient of this many visits; the last may have fewer.
    momentum : v ← momentum·v + gradient, and h ← h − step·v. Above 0 there is no bound.
    average : True gives the mean of the iterates, and a share the mean of that last share of them.

    Examples
    --------
    >>> import stabexp
    >>> X, y = stabexp.SyntheticRegression(2, noise=0).sample(500, 0)
    >>> learner = stabexp.LinearSGDRegressor(batch_size=10, average=0.5, random_state=0)
    >>> learner.fit(X, y).coef_.round(2).tolist()
    [0.71, 0.71]
    """

    def __init__(
        self,
        loss: str = "squared",
        step: float = 0.1,
        schedule: str = "constant",
        epochs: float = 5.0,
        sampling: str = "replacement",
        lam: float = 0.0,
        radius: float | None = None,
        random_state: Any = None,
        *,
        tau: float = 1.0,
        batch_size: int = 1,
        momentum: float = 0.0,
        average: bool | float = False,
    ) -> None:
        self.loss, self.step, self.schedule, self.epochs = loss, step, schedule, epochs
        self.sampling, self.lam, self.radius = sampling, lam, radius
        self.random_state, self.tau = random_state, tau
        self.batch_size, self.momentum, self.average = batch_size, momentum, average


class LinearSGDClassifier(_SGD, LinearClassifier):
    """`LinearSGDRegressor` for two classes, with `loss` "logistic", "hinge" or "sigmoid".

    Parameters
    ----------
    classes : both labels, for a sample that may hold only one. The rest is as for the regressor.

    Examples
    --------
    >>> import stabexp
    >>> X, y = stabexp.SyntheticClassification(2, margin=0.5).sample(100, 0)
    >>> stabexp.LinearSGDClassifier(momentum=0.9, random_state=0).fit(X, y).score(X, y)
    1.0
    """

    def __init__(
        self,
        loss: str = "logistic",
        step: float = 0.1,
        schedule: str = "constant",
        epochs: float = 5.0,
        sampling: str = "replacement",
        lam: float = 0.0,
        radius: float | None = None,
        random_state: Any = None,
        *,
        classes: Any = None,
        batch_size: int = 1,
        momentum: float = 0.0,
        average: bool | float = False,
    ) -> None:
        self.loss, self.step, self.schedule, self.epochs = loss, step, schedule, epochs
        self.sampling, self.lam, self.radius = sampling, lam, radius
        self.random_state, self.classes = random_state, classes
        self.batch_size, self.momentum, self.average = batch_size, momentum, average
