"""Whether a learner moves as the minimiser of its objective does, which a forecast assumes.

A solver may stop early, and least squares may drop small singular values. Only fits can show that,
so a few samples are fitted twice: by the learner, and exactly.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.recognition import parameters_of
from stabexp.data import rows
from stabexp.engine.plan import Cell
from stabexp.engine.seeds import fit_seed, stream
from stabexp.execution.guard import Failure, attempt
from stabexp.learners.first_order import minimise
from stabexp.theory.objective import Intercept, Objective

_SAMPLES = 4
_MOST_ROWS = 20_000  # in a sample, so that a forecast for a huge n stays quick


class Moves(NamedTuple):
    """The same changes of the sample, as changes of h. Each array has the shape (changes, d)."""

    learner: Array
    exact: Array


class SolverMoves(NamedTuple):
    to_neighbour: Moves
    to_other_sample: Moves
    size: Array  # (1, d): an exact fit, which sets the scale of rounding


def solver_moves(cell: Cell) -> SolverMoves | None:
    """The moves, or None if the learner needs no check, or too few of the fits worked."""
    n = min(cell.n, _MOST_ROWS)
    objective = cell.learner.training_method(n)
    if not isinstance(objective, Objective) or objective.features.kernel:
        return None  # SGD is forecast as it runs, and kernel ridge has a direct solver
    if cell.learner.is_exact and objective.lam:
        return None

    k = math.ceil(cell.perturbation.k * n / cell.n)
    sample = np.arange(n)
    neighbour = np.concatenate([np.arange(n, n + k), sample[k:]])
    worked = []
    for number in range(_SAMPLES):
        X, y = cell.source.draw(n + k, stream(cell.source.seed, "solver_check", cell.n, number))
        seed = fit_seed(cell.source.seed, "solver_check", cell.n, number)
        pair = [
            attempt(partial(_fit_twice, cell, objective, rows.take(X, at), y[at], seed), seed)
            for at in (sample, neighbour)
        ]
        if not any(isinstance(outcome, Failure) for outcome in pair):
            worked.append(pair)
    if len(worked) < 2:
        return None

    # The axes become: the sample or its neighbour, the learner's fit or the exact one, samples, d.
    on_samples, on_neighbours = np.moveaxis(np.array(worked), 0, 2)
    return SolverMoves(
        to_neighbour=Moves(*(on_neighbours - on_samples)),
        to_other_sample=Moves(*np.diff(on_samples, axis=1)),
        size=Moves(*on_samples).exact[:1],
    )


def _fit_twice(cell: Cell, objective: Objective, X: Features, y: Array, seed: int) -> Array:
    """The learner's h and the exact one, in an array of shape (2, d)."""
    exact = minimise(objective, X, cell.learner.target.signed(y)).h
    fit = cell.learner.fit(X, y, seed)
    if isinstance(fit, LinearFits):
        intercept = 0.0 if fit.intercept is None else fit.intercept.item()
        h = np.append(fit.coef, intercept)
    else:
        h = parameters_of(fit.model)
    if objective.intercept is Intercept.NONE:
        h = h[:-1]
    return np.array([h, exact])
