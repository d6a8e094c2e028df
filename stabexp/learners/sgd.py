"""The estimators that train a linear model by stochastic gradient descent, from h = 0.

This module checks their settings and plans a run. `sgd_run.py` carries the run out, and
`theory/sgd.py` bounds its stability.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from stabexp._types import Array
from stabexp.errors import InputError, check_choice, check_count, check_number
from stabexp.learners.linear import LinearClassifier, LinearModel, LinearRegressor, Trained
from stabexp.learners.sgd_run import Run
from stabexp.theory.losses import Loss, training_loss
from stabexp.theory.sgd import Descent, sgd_stability
from stabexp.theory.stability import Problem, Stability
from stabexp.theory.user_loss import LossLike

# How many 8-byte numbers a fit holds for each visit to a row: the index stream, the step sizes, and
# the arrays that α is made from.
VALUES_PER_VISIT = 8

# The power of t in each schedule's step size, η_t = step / t^power.
_SCHEDULE_POWERS = {"constant": 0.0, "inverse": 1.0, "inverse_sqrt": 0.5}

# A run that exceeds both of these is refused, since it would take gigabytes for each fit.
_MOST_EPOCHS = 1e4
_MOST_VISITS = 1e8


class _SGD(LinearModel):
    """What the regressor and the classifier share: checks, the index stream, training and α."""

    def _loss(self) -> Loss:
        """Check all the settings, and return the loss."""
        self._check_descent_settings()
        tau = check_number("tau", getattr(self, "tau", 1.0))
        return training_loss(self.loss, tau, of_margin=self._margin, must_be_convex=False)

    def _check_descent_settings(self) -> None:
        check_number("step", self.step)
        check_number("epochs", self.epochs)
        check_number("lam", self.lam, ends="[)")
        check_choice("schedule", self.schedule, _SCHEDULE_POWERS)
        check_choice("sampling", self.sampling, ("replacement", "shuffle"))
        check_count("batch_size", self.batch_size)
        check_number("momentum", self.momentum, 0, 1, ends="[)")
        if not isinstance(self.average, bool | np.bool_):
            name = "average (True, False, or the share of the last iterates)"
            check_number(name, self.average, 0, 1, ends="[]")
        if self.radius is not None:
            check_number("radius", self.radius)
        if not isinstance(self.random_state, np.random.RandomState | None):
            check_count("random_state", self.random_state, 0)

    def _descent(self, n: int) -> Descent:
        """Plan a run on `n` rows: its step sizes, and the order in which it visits the rows."""
        loss = self._loss()
        visit_count = self._checked_visit_count(n)
        stream = self._draw_stream(n, visit_count)
        step_count = math.ceil(visit_count / self.batch_size)
        t = np.arange(1.0, step_count + 1)
        return Descent(
            loss=loss,
            steps=self.step / t ** _SCHEDULE_POWERS[self.schedule],
            stream=stream,
            schedule=self.schedule,
            shuffled=self.sampling == "shuffle",
            lam=float(self.lam),
            radius=math.inf if self.radius is None else float(self.radius),
            batch=int(self.batch_size),
            momentum=float(self.momentum),
            average=float(self.average),
        )

    def _checked_visit_count(self, n: int) -> int:
        """The length of the index stream. Raises InputError if the settings do not suit n rows."""
        visits = self.epochs * n
        if self.epochs > _MOST_EPOCHS and visits > _MOST_VISITS:
            gigabytes = 8e-9 * VALUES_PER_VISIT * self.epochs * n
            raise InputError(
                f"epochs={self.epochs:g} makes {visits:.3g} steps at n={n}, which need "
                f"about {gigabytes:,.3g} GB for each fit. Use fewer epochs."
            )
        visit_count = check_count(f"The number of steps, round(epochs·n) at n={n},", round(visits))
        if self.batch_size > n:
            raise InputError(
                f"batch_size={self.batch_size} is above the sample's {n} rows. Use at most {n}."
            )
        return visit_count

    def _draw_stream(self, n: int, visit_count: int) -> Array:
        seed = self.random_state
        if isinstance(seed, np.random.RandomState | None):
            seed = check_random_state(seed).randint(2**31)
        rng = np.random.default_rng(seed)
        if self.sampling == "shuffle":
            epochs = [rng.permutation(n) for _ in range(math.ceil(visit_count / n))]
            return np.concatenate(epochs)[:visit_count]
        return rng.integers(n, size=visit_count)

    def _train(self, X: Array, y: Array) -> Trained:
        return Run(X, y, self._descent(len(y)))

    def index_stream(self, n: int) -> Array:
        """The rows that a run visits. It needs an integer `random_state`.

        Parameters
        ----------
        n : int
            The size of the sample.

        Returns
        -------
        ndarray
            The positions, in the order of their visits.
        """
        check_count("random_state", self.random_state, 0)
        return self._descent(check_count("n", n)).stream

    def stability(self, problem: Problem) -> Stability:
        """State the learner's α.

        Parameters
        ----------
        problem : Problem
            The size of the sample, and the bounds on the data.

        Returns
        -------
        Stability
            The loss, the radius and the corrected Proposition 4's α_i for this `random_state`.
        """
        return sgd_stability(self._descent(problem.n), problem)


class LinearSGDRegressor(_SGD, LinearRegressor):
    """Stochastic gradient descent on loss + lam‖h‖² from h = 0, with no intercept.

    Parameters
    ----------
    loss : {"squared", "absolute", "huber"} or Loss, default "squared"
        The loss. Your own `Loss` must be of the residual.
    step : float, default 0.1
        The step size.
    schedule : {"constant", "inverse", "inverse_sqrt"}, default "constant"
        Step t has the size `step`, step/t or step/√t.
    epochs : float, default 5
        The run visits round(epochs·n) rows.
    sampling : {"replacement", "shuffle"}, default "replacement"
        Whether each row is drawn anew, or each epoch takes all rows in a new order.
    lam : float, default 0
        The weight λ of the penalty.
    radius : float, optional
        Each iterate is projected on the ball of this radius.
    random_state : int, optional
        The seed of the order of the rows.
    tau : float, default 1
        Huber's loss is quadratic up to this residual.
    batch_size : int, default 1
        A step takes the mean gradient of this many rows. The last step may have fewer.
    momentum : float, default 0
        v ← momentum·v + gradient, and h ← h − step·v. Above 0 there is no bound.
    average : bool or float, default False
        True gives the mean of all the iterates. A number between 0 and 1 gives the mean of that
        share of them, counted from the last.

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
        loss: LossLike = "squared",
        step: float = 0.1,
        schedule: str = "constant",
        epochs: float = 5.0,
        sampling: str = "replacement",
        lam: float = 0.0,
        radius: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        *,
        tau: float = 1.0,
        batch_size: int = 1,
        momentum: float = 0.0,
        average: bool | float = False,
    ) -> None:
        self.loss = loss
        self.step = step
        self.schedule = schedule
        self.epochs = epochs
        self.sampling = sampling
        self.lam = lam
        self.radius = radius
        self.random_state = random_state
        self.tau = tau
        self.batch_size = batch_size
        self.momentum = momentum
        self.average = average


class LinearSGDClassifier(_SGD, LinearClassifier):
    """Stochastic gradient descent for two classes, on loss + lam‖h‖² from h = 0, with no intercept.

    Parameters
    ----------
    loss : {"logistic", "hinge", "sigmoid"} or Loss, default "logistic"
        The loss. Your own `Loss` must be of the margin.
    step : float, default 0.1
        The step size.
    schedule : {"constant", "inverse", "inverse_sqrt"}, default "constant"
        Step t has the size `step`, step/t or step/√t.
    epochs : float, default 5
        The run visits round(epochs·n) rows.
    sampling : {"replacement", "shuffle"}, default "replacement"
        Whether each row is drawn anew, or each epoch takes all rows in a new order.
    lam : float, default 0
        The weight λ of the penalty.
    radius : float, optional
        Each iterate is projected on the ball of this radius.
    random_state : int, optional
        The seed of the order of the rows.
    classes : array, optional
        Both labels, for a sample that may hold only one.
    batch_size : int, default 1
        A step takes the mean gradient of this many rows. The last step may have fewer.
    momentum : float, default 0
        v ← momentum·v + gradient, and h ← h − step·v. Above 0 there is no bound.
    average : bool or float, default False
        True gives the mean of all the iterates. A number between 0 and 1 gives the mean of that
        share of them, counted from the last.

    Examples
    --------
    >>> import stabexp
    >>> X, y = stabexp.SyntheticClassification(2, margin=0.5).sample(100, 0)
    >>> stabexp.LinearSGDClassifier(momentum=0.9, random_state=0).fit(X, y).score(X, y)
    1.0
    """

    def __init__(
        self,
        loss: LossLike = "logistic",
        step: float = 0.1,
        schedule: str = "constant",
        epochs: float = 5.0,
        sampling: str = "replacement",
        lam: float = 0.0,
        radius: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        *,
        classes: ArrayLike | None = None,
        batch_size: int = 1,
        momentum: float = 0.0,
        average: bool | float = False,
    ) -> None:
        self.loss = loss
        self.step = step
        self.schedule = schedule
        self.epochs = epochs
        self.sampling = sampling
        self.lam = lam
        self.radius = radius
        self.random_state = random_state
        self.classes = classes
        self.batch_size = batch_size
        self.momentum = momentum
        self.average = average
