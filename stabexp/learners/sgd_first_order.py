"""The influence function of SGD, from a linearisation around its mean path.

The mean path is gradient descent on the whole population. It is cut into blocks of steps over
which the Hessian counts as constant. Each step's gradient noise is then carried from its block to
the end of the run.
"""

from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import dots, lengths
from stabexp.learners.first_order import FirstOrder, NoForecastError, check_smooth
from stabexp.theory.sgd import Descent, solve_backward_recursion

_MAX_SCORE_MOVE = 0.15  # how far a typical score may move before the path is linearised anew
_MAX_BLOCKS = 400


class _Block(NamedTuple):
    """Steps that share one Hessian. Along its eigenvectors, they act on each coordinate alone."""

    span: slice
    eigenvectors: Array  # (d, d)
    contractions: Array  # (steps, d): the share of a difference that each step leaves
    mean_position: Array  # (d,): where the path is, on average over the block


class _MeanPath(NamedTuple):
    output: Array  # what the run returns: its last iterate, or their average
    blocks: list[_Block]
    largest_norm: float


def of_descent(run: Descent, n: int, X: Array, y: Array) -> FirstOrder:
    """The first-order picture of this run on samples of size n from the population (X, y)."""
    check_smooth(run.loss)
    if run.momentum:
        raise NoForecastError("none is known for SGD with momentum")
    path = _mean_path(run, n, X, y)
    d = X.shape[1]
    batch_sizes = run.batch_sizes
    iterate_weights = run.iterate_weights

    to_output = np.zeros((d, d))  # how a change at the end of the present block moves the output
    stream_covariance = np.zeros((d, d))  # from drawing each step's rows independently
    epoch_covariance = np.zeros((d, d))  # the part of that which lies in the sums over epochs
    total_pull = np.zeros(X.shape)  # each row's effect on the output, over the later epochs
    epoch_pull = np.zeros(X.shape)  # and over the present one
    response = np.zeros((d, d))  # how a constant change of every step's gradient moves the output
    for block in reversed(path.blocks):
        routes, survivals = _routes_to_output(block, to_output, iterate_weights[block.span])
        all_routes = np.hstack(routes)
        effects = run.steps[block.span, None] * np.hstack(survivals)

        slopes = run.loss.slope(X @ block.mean_position, y)
        gradients = (X @ block.eigenvectors) * slopes[:, None]
        gradients -= gradients.mean(axis=0)
        gradient_covariance = np.tile(gradients.T @ gradients / len(y), (len(routes), len(routes)))
        overlaps = (effects.T / batch_sizes[block.span]) @ effects
        stream_covariance += all_routes @ (overlaps * gradient_covariance) @ all_routes.T
        block_response = (all_routes * effects.sum(axis=0)).reshape(d, -1, d).sum(axis=1)
        pull = gradients @ block_response.T
        response += block_response @ block.eigenvectors.T

        through_block = sum(
            route * (survival[0] * block.contractions[0])
            for route, survival in zip(routes, survivals, strict=True)
        )
        to_output = through_block @ block.eigenvectors.T

        first_visit = block.span.start * run.batch
        end_visit = first_visit + batch_sizes[block.span].sum()
        epoch_start = (end_visit - 1) // n * n if run.shuffled else 0
        if epoch_start >= first_visit:  # a batch may lie across the start of an epoch
            earlier_share = (epoch_start - first_visit) / (end_visit - first_visit)
            epoch_pull += (1 - earlier_share) * pull
            epoch_covariance += epoch_pull.T @ epoch_pull / len(y)
            total_pull = total_pull + epoch_pull
            epoch_pull = earlier_share * pull
        else:
            epoch_pull += pull

    # A shuffled epoch meets each row once, which takes out the noise of its sum.
    noise = stream_covariance - (epoch_covariance if run.shuffled else stream_covariance) / n
    spread = np.sqrt(np.trace(noise) + np.square(total_pull).sum() / len(y) / n)
    if path.largest_norm + 3 * spread > run.radius:
        raise NoForecastError("the run comes near its projection, which has no derivative")
    _, curvatures = run.loss.derivatives(X @ path.output, y)
    scaled_leverage = np.abs(curvatures * dots(X, X @ response))
    return FirstOrder(path.output, -total_pull, scaled_leverage, noise)


def _routes_to_output(
    block: _Block, to_output: Array, iterate_weights: Array
) -> tuple[list[Array], list[Array]]:
    """A step acts on the output through the block's end, and through the averaged iterates in it.

    For each such route, this gives the matrix (d, d) from the eigenvectors' coordinates to the
    output, and how much of each step (steps, d) survives along the route.
    """
    d = len(to_output)
    from_last_step = np.vstack([np.ones(d), block.contractions[:0:-1]])
    routes = [to_output @ block.eigenvectors]
    survivals = [np.cumprod(from_last_step, axis=0)[::-1]]
    if iterate_weights.any():
        following = np.vstack([block.contractions[1:], np.zeros(d)])
        routes.append(block.eigenvectors)
        survivals.append(
            solve_backward_recursion(np.tile(iterate_weights, d), following.T.ravel())
            .reshape(d, -1)
            .T
        )
    return routes, survivals


def _mean_path(run: Descent, n: int, X: Array, y: Array) -> _MeanPath:
    d = X.shape[1]
    iterate_weights = run.iterate_weights
    columns = np.ascontiguousarray(X.T)
    second_moments = X.T @ X / len(y)
    typical_score = 1.0 if run.loss.margin else (float(np.sqrt(np.mean(y**2))) or 1.0)

    h = np.zeros(d)
    output = np.zeros(d)
    blocks: list[_Block] = []
    largest_norm = 0.0
    start = 0
    length = 64  # of the last block; the next one may be four times as long
    while start < len(run.steps):
        if len(blocks) == _MAX_BLOCKS:
            raise NoForecastError("the run is too long, or too unsteady, to follow its mean path")
        slopes, curvatures = run.loss.derivatives(h @ columns, y)
        eigenvalues, eigenvectors = np.linalg.eigh((columns * curvatures) @ X / len(y))
        gradient = (columns @ slopes / len(y) + 2 * run.lam * h) @ eigenvectors

        latest_end = len(run.steps)
        if run.shuffled:  # a block stays within one epoch
            latest_end = max((start * run.batch // n + 1) * n // run.batch, start + 1)
        steps = run.steps[start : min(start + 4 * length, latest_end)]
        contractions = 1 - steps[:, None] * (eigenvalues + 2 * run.lam)
        if contractions.min() < -1:
            raise NoForecastError("the step is too large for the mean path to settle")
        with np.errstate(over="ignore", invalid="ignore"):
            gradient_left = np.vstack([np.ones(d), np.cumprod(contractions[:-1], axis=0)])
            moves = -np.cumsum(steps[:, None] * gradient_left, axis=0) * gradient @ eigenvectors.T
            squared_score_moves = np.einsum("tj,tj->t", moves @ second_moments, moves)
            is_near = squared_score_moves <= (_MAX_SCORE_MOVE * typical_score) ** 2
        length = len(steps) if is_near.all() else max(int(np.argmin(is_near)), 1)

        span = slice(start, start + length)
        mean_position = h + steps[1:length] @ moves[: length - 1] / steps[:length].sum()
        blocks.append(_Block(span, eigenvectors, contractions[:length], mean_position))
        output += iterate_weights[span] @ (h + moves[:length])
        h = h + moves[length - 1]
        start += length
        largest_norm = max(largest_norm, float(lengths(h)))
    return _MeanPath(output, blocks, largest_norm)
