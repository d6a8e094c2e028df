"""How a fit depends on its sample, to first order around what the population itself gives.

The population is a set of equally likely rows. Nothing here sees a fit on a sample.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.solvers import newton
from stabexp.learners.solvers.objective import Penalty, lengths, mean_outer
from stabexp.theory.losses import Loss
from stabexp.theory.sgd import Descent, carried

_STRIDE = 0.15  # how far a typical score may move before the mean path is linearised anew
_MOST_BLOCKS = 400


class NoForecastError(Exception):
    """Its text is the reason."""


@dataclass(frozen=True)
class FirstOrder:
    """h_S ≈ h + the mean of `influence` over the rows of S + a term of covariance `noise`."""

    h: Array
    influence: Array  # ψ, one row for each of the population
    noise: Array | None = None  # from the index stream
    shrinking: Array | None = None  # how h moves when λ grows by its own size


class Objective(NamedTuple):
    """The mean loss + lam‖h‖_p^p. A free intercept is the last coordinate."""

    loss: Loss
    lam: float
    p: float = 2.0
    has_free_intercept: bool = False


def check_smooth(loss: Loss) -> None:
    if loss.max_curvature is None:
        raise NoForecastError(f"the {loss.name} loss has a kink, and so no Hessian")


def of_minimiser(objective: Objective, X: Array, y: Array) -> FirstOrder:
    loss, d = objective.loss, X.shape[1]
    check_smooth(loss)
    if objective.p == 2:
        h, inverse = _quadratic_penalty(objective, X, y)
    else:
        penalty = Penalty(objective.lam, objective.p)
        h = newton.minimise(X, y, loss, penalty).h
        # By the compliance, which is finite where h_j = 0 and then holds that coordinate still.
        give, hessian = np.diag(penalty.compliance(h)), mean_outer(X, loss.curvature(X @ h, y))
        inverse = np.linalg.solve(np.eye(d) + give @ hessian, give)
    moves = (X @ inverse) * -loss.slope(X @ h, y)[:, None]
    mean = moves.mean(axis=0)
    return FirstOrder(h, moves - mean, shrinking=-mean)


def _quadratic_penalty(objective: Objective, X: Array, y: Array) -> tuple[Array, Array]:
    """The minimiser and the inverse Hessian there, by Newton's method."""
    loss, (n, d) = objective.loss, X.shape
    weights = np.full(d, 2 * objective.lam)
    weights[-1] *= not objective.has_free_intercept

    def value(h: Array) -> float:
        return float(loss.value(X @ h, y).mean() + weights @ h**2 / 2)

    h = np.zeros(d)
    now = start = value(h)
    for _ in range(100):
        slopes, curvatures = loss.derivatives(X @ h, y)
        hessian = mean_outer(X, curvatures) + np.diag(weights)
        scale = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
        units = np.outer(scale, scale)
        inverse = np.linalg.pinv(hessian / units, 1e-13, hermitian=True) / units
        gradient = slopes @ X / n + weights * h
        step = -inverse @ gradient
        if -gradient @ step <= 1e-9 * now + 1e-24 * start:
            return h + step, inverse
        for halvings in range(60):
            if (then := value(moved := h + step / 2**halvings)) < now:
                break
        h, now = moved, then
    raise NoForecastError("the population's objective has no minimiser that could be found")


class _Block(NamedTuple):
    """Steps over which the Hessian counts as constant. In its eigenvectors they act one by one."""

    span: slice
    axes: Array
    keeps: Array  # what each step leaves of a difference, along each axis
    middle: Array  # where the path is, on average over the block


def of_descent(run: Descent, n: int, X: Array, y: Array) -> FirstOrder:
    """Follow the mean path, then carry each step's noise from there to what the run gives."""
    check_smooth(run.loss)
    if run.momentum:
        raise NoForecastError("none is known for SGD with momentum")
    h, blocks, reach = _mean_path(run, n, X, y)
    d, sizes, shares = len(h), run.sizes, run.shares
    carry, own, within = np.zeros((d, d)), np.zeros((d, d)), np.zeros((d, d))
    total, of_epoch = np.zeros(X.shape), np.zeros(X.shape)
    for span, axes, keeps, middle in reversed(blocks):
        # A step acts through the block's end, and through those of its iterates that count.
        ways, reaches = (
            [carry @ axes],
            [np.cumprod(np.vstack([np.ones(d), keeps[:0:-1]]), axis=0)[::-1]],
        )
        if shares[span].any():
            later = np.vstack([keeps[1:], np.zeros(d)])
            ways.append(axes)
            reaches.append(carried(np.tile(shares[span], d), later.T.ravel()).reshape(d, -1).T)
        onward, effects = np.hstack(ways), run.steps[span, None] * np.hstack(reaches)
        gradients = (X @ axes) * run.loss.slope(X @ middle, y)[:, None]
        gradients -= gradients.mean(axis=0)
        spread = np.tile(gradients.T @ gradients / len(y), (len(ways), len(ways)))
        own += onward @ ((effects.T / sizes[span]) @ effects * spread) @ onward.T
        pull = gradients @ (onward * effects.sum(axis=0)).reshape(d, -1, d).sum(axis=1).T
        carry = (
            sum(way * (left[0] * keeps[0]) for way, left in zip(ways, reaches, strict=True))
            @ axes.T
        )
        low, high = span.start * run.batch, span.start * run.batch + sizes[span].sum()
        epoch = (high - 1) // n * n if run.shuffled else 0
        if epoch >= low:  # a batch may lie across the start of an epoch
            early = (epoch - low) / (high - low)
            of_epoch += (1 - early) * pull
            within += of_epoch.T @ of_epoch / len(y)
            total, of_epoch = total + of_epoch, early * pull
        else:
            of_epoch += pull
    # A shuffled epoch meets each row once, which takes out the noise of its sum.
    noise = own - (within if run.shuffled else own) / n
    if reach + 3 * np.sqrt(np.trace(noise) + np.square(total).sum() / len(y) / n) > run.radius:
        raise NoForecastError("the run comes near its projection, which has no derivative")
    return FirstOrder(h, -total, noise)


def _mean_path(run: Descent, n: int, X: Array, y: Array) -> tuple[Array, list[_Block], float]:
    """What the run gives on it, its blocks, and how far it gets from 0."""
    given, shares = np.zeros(X.shape[1]), run.shares
    h, blocks, start, reach = np.zeros(X.shape[1]), list[_Block](), 0, 0.0
    columns, moments, length = np.ascontiguousarray(X.T), X.T @ X / len(y), 64
    score_size = 1.0 if run.loss.margin else float(np.sqrt(np.mean(y**2))) or 1.0
    while start < len(run.steps):
        if len(blocks) == _MOST_BLOCKS:
            raise NoForecastError("the run is too long, or too unsteady, to follow its mean path")
        slopes, curvatures = run.loss.derivatives(h @ columns, y)
        values, axes = np.linalg.eigh((columns * curvatures) @ X / len(y))
        gradient = (columns @ slopes / len(y) + 2 * run.lam * h) @ axes
        next_epoch = max((start * run.batch // n + 1) * n // run.batch, start + 1)
        end = min(start + 4 * length, next_epoch if run.shuffled else len(run.steps))
        steps = run.steps[start:end]
        keeps = 1 - steps[:, None] * (values + 2 * run.lam)
        if keeps.min() < -1:
            raise NoForecastError("the step is too large for the mean path to settle")
        with np.errstate(over="ignore", invalid="ignore"):
            earlier = np.vstack([np.ones(len(h)), np.cumprod(keeps[:-1], axis=0)])
            path = -np.cumsum(steps[:, None] * earlier, axis=0) * gradient @ axes.T
            is_near = np.einsum("tj,tj->t", path @ moments, path) <= (_STRIDE * score_size) ** 2
        length = len(steps) if is_near.all() else max(int(np.argmin(is_near)), 1)
        middle = h + steps[1:length] @ path[: length - 1] / steps[:length].sum()
        span = slice(start, start + length)
        blocks.append(_Block(span, axes, keeps[:length], middle))
        given += shares[span] @ (h + path[:length])
        h, start = h + path[length - 1], start + length
        reach = max(reach, float(lengths(h)))
    return given, blocks, reach
