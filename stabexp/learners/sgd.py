"""Stochastic gradient descent on a linear model, from h = 0, returning the last iterate."""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from stabexp._types import Array
from stabexp.errors import InputError, RunError, check_choice, check_count, check_number
from stabexp.learners.linear import LinearClassifier, LinearModel, LinearRegressor, Trained
from stabexp.learners.solvers.objective import lengths
from stabexp.learners.solvers.swaps import Swaps
from stabexp.theory.losses import LOSSES, Loss, get_loss
from stabexp.theory.sgd import Descent, sgd_stability
from stabexp.theory.stability import Problem, Stability

VALUES_A_STEP = 8  # the index stream, the step sizes, and the arrays that α is made from
_SCHEDULES = {"constant": 0.0, "inverse": 1.0, "inverse_sqrt": 0.5}  # η_t = step / t^power


class DivergenceError(RunError, ValueError):
    """SGD ran away. It is a ValueError too, as in scikit-learn."""


class _Run:
    """One run on one sample. Its twins share its index stream."""

    error = 0.0  # the run is the algorithm itself, not an approximation to something else

    def __init__(self, X: Array, y: Array, descent: Descent) -> None:
        from stabexp.learners import sgd_loops  # importing numba takes half a second

        self.X, self.y, self.descent, self.loops = X, y, descent, sgd_loops
        rule = (
            list(LOSSES).index(descent.loss.name),
            descent.loss.tau,
            descent.lam,
            descent.radius,
        )
        self.problem = (X, y, descent.stream, descent.steps, rule)
        self.coef = np.zeros(X.shape[1])
        sgd_loops.descend(self.coef, *self.problem)
        self._check(self.coef, X, y)

    def replace(self, swaps: Swaps) -> tuple[Array, Array]:
        stream = self.descent.stream
        first = np.full(len(self.y), len(stream))
        np.minimum.at(first, stream, np.arange(len(stream)))
        parting = first[swaps.rows].min(axis=1)
        order = np.argsort(parting, kind="stable")
        twins, ends = swaps[order], np.empty((len(swaps), len(self.coef)))
        self.loops.descend_twins(ends, *self.problem, twins.rows, twins.X, twins.y, parting[order])
        self._check(
            ends,
            np.vstack([self.X, swaps.X.reshape(-1, len(self.coef))]),
            np.append(self.y, swaps.y),
        )
        return ends[np.argsort(order)], np.zeros(len(swaps))

    def _check(self, ends: Array, X: Array, y: Array) -> None:
        # With stable steps ‖h‖ grows by at most η·‖gradient at 0‖ a step.
        B, run = float(lengths(X).max()), self.descent
        limit = 100 * run.steps.sum() * B * run.loss.lipschitz(0, float(np.abs(y).max()))
        with np.errstate(all="ignore"):
            if (lengths(ends) <= limit).all():
                return
        s = (run.loss.max_curvature or 0) * B**2 + 2 * run.lam
        raise DivergenceError(
            f"SGD diverged with step={run.steps[0]:g}. Use a step size of at most {1 / s:.3g}, "
            "scale the features, or set radius."
        )


class _SGD(LinearModel):
    def _loss(self) -> Loss:
        check_number("step", self.step)
        check_number("epochs", self.epochs)
        check_number("lam", self.lam, ends="[)")
        check_choice("schedule", self.schedule, _SCHEDULES)
        check_choice("sampling", self.sampling, ("replacement", "shuffle"))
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
        if isinstance(seed, np.random.RandomState | None):
            seed = check_random_state(seed).randint(2**31)
        rng = np.random.default_rng(seed)
        if self.sampling == "shuffle":
            stream = np.concatenate([rng.permutation(n) for _ in range(math.ceil(T / n))])[:T]
        else:
            stream = rng.integers(n, size=T)
        return Descent(
            loss=loss,
            steps=self.step / np.arange(1.0, T + 1) ** _SCHEDULES[self.schedule],
            stream=stream,
            schedule=self.schedule,
            shuffled=self.sampling == "shuffle",
            lam=float(self.lam),
            radius=math.inf if self.radius is None else float(self.radius),
        )

    def _train(self, X: Array, y: Array) -> Trained:
        return _Run(X, y, self._descent(len(y)))

    def index_stream(self, n: int) -> Array:
        """The rows that a run on `n` examples visits, in order. It needs an integer seed."""
        check_count("random_state", self.random_state, 0)
        return self._descent(check_count("n", n)).stream

    def stability(self, problem: Problem) -> Stability:
        """The loss, the radius and Proposition 4's α_i for the stream of this `random_state`."""
        return sgd_stability(self._descent(problem.n), problem)


class LinearSGDRegressor(_SGD, LinearRegressor):
    """round(epochs·n) steps of SGD on loss + lam‖h‖², projected on the ball of `radius`.

    `loss` is "squared", "absolute" or "huber", which is quadratic up to `tau`. The step at time
    t is `step`, step/t or step/√t for `schedule` "constant", "inverse" or "inverse_sqrt".
    `sampling` is "replacement" or "shuffle" (a new order each epoch).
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
    ) -> None:
        self.loss, self.step, self.schedule, self.epochs = loss, step, schedule, epochs
        self.sampling, self.lam, self.radius = sampling, lam, radius
        self.random_state, self.tau = random_state, tau


class LinearSGDClassifier(_SGD, LinearClassifier):
    """`LinearSGDRegressor` for two classes, with `loss` "logistic", "hinge" or "sigmoid"."""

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
    ) -> None:
        self.loss, self.step, self.schedule, self.epochs = loss, step, schedule, epochs
        self.sampling, self.lam, self.radius = sampling, lam, radius
        self.random_state, self.classes = random_state, classes
