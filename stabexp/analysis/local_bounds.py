"""Whether the bounds that use the distribution apply to one learner at one size."""

from dataclasses import replace

import numpy as np

from stabexp.adapters import recognition
from stabexp.analysis.draws import Draws
from stabexp.engine.plan import Cell
from stabexp.engine.population_fit import covered_objective, population_fit
from stabexp.errors import Unsupported
from stabexp.theory.claims import Assertion
from stabexp.theory.stability import PaperStability
from stabexp.theory.statements import Situation
from stabexp.theory.versions import local_assertions


def are_listed(cell: Cell) -> bool:
    """Whether `checks` has rows for them. Any other learner has its reason in `rates`."""
    is_from_the_paper = isinstance(cell.stated, PaperStability)
    return is_from_the_paper or not isinstance(covered_objective(cell), Unsupported)


def assertions(draws: Draws, situation: Situation) -> tuple[list[Assertion], dict[str, object]]:
    """The local bounds, and what their formulas need beyond the usual context."""
    cell = draws.cell
    fit = population_fit(cell)
    if isinstance(fit, Unsupported):
        return list(local_assertions(replace(situation, no_minimiser=fit))), {}
    situation = replace(
        situation,
        wrong_norm=_wrong_norm(cell),
        uncertified=_uncertified(draws),
        not_convex=_not_convex(cell, fit.objective.loss.log_link),
    )
    values: dict[str, object] = {"minimum": fit.minimum, "measured_loss": cell.scoring.theory}
    return list(local_assertions(situation)), values


def _wrong_norm(cell: Cell) -> Unsupported | None:
    if cell.norm.q < 2:
        return Unsupported("it holds in ℓq only for q ≥ 2; use norm=2")
    return None


def _uncertified(draws: Draws) -> Unsupported | None:
    """The bounds are about the exact minimiser, so a loose solver could seem to violate them."""
    cell = draws.cell
    if cell.learner.is_exact:
        return None
    if recognition.has_direct_solver(cell.learner.estimator, is_sparse=cell.source.is_sparse):
        return None
    if np.isnan(draws.stacked(lambda trial: trial.place.error)).any():
        return Unsupported(
            "nothing certifies that the solver reaches the minimiser; use exact=True"
        )
    return None


def _not_convex(cell: Cell, has_log_link: bool) -> Unsupported | None:
    if has_log_link:
        return Unsupported("the measured loss is one of the prediction, which is not linear in h")
    loss = cell.scoring.theory
    if loss is None or not loss.convex:
        return Unsupported(
            f"the {cell.scoring.name} loss is not known to be convex in the score; measure the "
            "learner's own loss"
        )
    return None
