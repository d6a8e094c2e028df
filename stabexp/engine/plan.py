"""Before a study runs: adapt each learner at each size, try it once, and choose its norm."""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.adapters import intake
from stabexp.adapters.fits import OUTPUTS, Fits, ModelFit
from stabexp.adapters.learner import Learner
from stabexp.adapters.scoring import Scoring, choose_scoring
from stabexp.data import rows
from stabexp.data.perturbations import Perturbation
from stabexp.engine.design import Design
from stabexp.engine.seeds import fit_seed, stream
from stabexp.engine.source import Source, evaluation_size
from stabexp.errors import InputError, RunError
from stabexp.execution import memory
from stabexp.execution.guard import Failure, attempt, take_warnings
from stabexp.learners.linear import LinearModel
from stabexp.norms.choice import (
    Norm,
    NormChoice,
    NormLadder,
    descend,
    function_of,
    ladder_for,
    on_ladder,
)
from stabexp.norms.function import FunctionSpace
from stabexp.norms.space import NormMismatchError, Space
from stabexp.theory.bounds import Geometry
from stabexp.theory.stability import Problem, Stability

T = TypeVar("T")

_PROBE_SAMPLES = 8  # a learner is given up once it has failed on this many samples
_QUICK_FIT_SECONDS = 2  # a first fit that is quicker than this is timed again

_fitted_types: set[str] = set()  # the names of the estimator types that this process has fitted


class Shape(NamedTuple):
    """The form of a learner that states its α, whatever norm it is measured in."""

    is_affine: bool = False
    has_intercept: bool = False


class FitTime(NamedTuple):
    """The seconds of a first fit on n rows, and of examining it, which takes its predictions."""

    fitting: float
    examining: float
    n: int


@dataclass(frozen=True)
class Cell:
    """One learner at one sample size."""

    name: str
    learner: Learner
    source: Source
    perturbation: Perturbation
    problem: Problem
    stated: Stability | None  # what the learner states about its own stability
    scoring: Scoring
    points: Features | None  # for predictions: the user's points, or else held-out rows
    norm: Norm = field(default_factory=lambda: Norm("predictions"))
    outputs: str = "scores"  # the kind of output that quantities compare
    shape: Shape = field(default_factory=Shape)

    @property
    def n(self) -> int:
        return self.problem.n

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.norm.kind, self.norm.q, self.problem.d)

    @cached_property
    def risk_at_zero(self) -> float:
        """The risk of h = 0, under a loss of the score."""
        points = self.source.points(self.n)
        _, y = points.risk
        return float(np.average(self.scoring.at_zero(y), weights=points.probabilities))

    def space(self) -> Space:
        X, _ = self.source.points(self.n).norm
        return self.norm.space(X)


@dataclass
class Plan:
    """The cells of a study. The two dicts have an entry for each learner's name."""

    ladders: dict[str, NormLadder] = field(default_factory=dict)
    fit_times: dict[str, FitTime] = field(default_factory=dict)
    _cells: list[Cell] = field(default_factory=list)

    @property
    def cells(self) -> list[Cell]:
        """Every cell, in the norm on which its learner's ladder now stands."""
        return [self._in_present_norm(cell) for cell in self._cells]

    def _in_present_norm(self, cell: Cell) -> Cell:
        with on_ladder(cell.name):
            norm = self.ladders[cell.name].norm
            norm = norm.with_kernel_of(cell.learner.estimator, cell.problem.d)
        if norm.kind == "predictions":
            return replace(cell, norm=replace(norm, points=cell.points), outputs=norm.outputs)
        return replace(cell, norm=replace(norm, layout=cell.norm.layout))


class _Findings(NamedTuple):
    """What a learner's first fit shows, which is taken to hold at every size."""

    ladder: NormLadder
    outputs: str
    shape: Shape


def make_plan(design: Design, workers: int = 1) -> Plan:
    """Fit each learner once, so that bad input fails before any work starts."""
    plan = Plan()
    for name, by_size in design.estimators.items():
        cells = [_make_cell(design, name, n) for n in by_size]
        _check_solver_memory(cells, workers)
        findings, fit_time = _probe_learner(cells, design)
        plan.ladders[name] = findings.ladder
        plan.fit_times[name] = fit_time
        for cell in cells:
            cell = _with_layout(cell, design.norm)
            plan._cells.append(replace(cell, outputs=findings.outputs, shape=findings.shape))
    obstacle = plan._cells[0].learner.cannot_snapshot
    if design.snapshots and obstacle and not any(cell.learner.snapshots for cell in plan._cells):
        raise InputError(obstacle.reason)
    # A learner steps down now if its norm does not suit one of its other sizes.
    descend(plan.ladders, lambda: plan.cells)
    return plan


def comparable(design: Design, plan: Plan) -> Design:
    """The design with one norm and one loss for all learners, where the user left those open.

    It is the same object if nothing needs to change.
    """
    cells = plan.cells
    norms = {(cell.norm.name, cell.norm.kernel) for cell in cells}
    if design.norm == "auto" and len(norms) > 1:
        design = replace(design, norm="predictions")
    losses = {cell.scoring.identity for cell in cells}
    if design.loss is None and len(losses) > 1:
        is_classifier = [bool(cell.learner.target.classes) for cell in cells]
        if all(is_classifier):
            design = replace(design, loss="zero_one")
        elif not any(is_classifier):
            design = replace(design, loss="squared")
    return design


def _make_cell(design: Design, name: str, n: int) -> Cell:
    source = design.sources[n]
    X, y = source.population
    classes = getattr(source.data, "classes", None)
    learner = intake.adapt(design.estimators[name][n], [(X, y)], classes, design.exact)
    learner.snapshots = 0 if learner.cannot_snapshot else design.snapshots
    problem = Problem(
        n=n, d=source.d, feature_bound=source.feature_bound, target_bound=source.target_bound
    )
    stated = learner.stability(problem, fit_seed(source.seed, "trial", n, 0))
    scoring = choose_scoring(design.loss, stated.loss if stated else None, learner.target, y)
    points = _prediction_points(design, n)
    return Cell(name, learner, source, design.perturbation, problem, stated, scoring, points)


def _check_solver_memory(cells: list[Cell], workers: int) -> None:
    """Only the adapters know what an exact solver needs, so this follows the design's own check."""
    values = max(cell.learner.solver_values(cell.n) for cell in cells)
    if values:
        memory.check(values, workers, 0, f"sizes or jobs{exactness_remedy(cells[0].learner)}")


def exactness_remedy(learner: Learner) -> str:
    """How a message about memory ends, if the learner has a solver of its own to go back to."""
    return (
        "" if isinstance(learner.estimator, LinearModel) else ", or pass exact=False (--no-exact)"
    )


def _prediction_points(design: Design, n: int) -> Features | None:
    source = design.sources[n]
    if design.points is not None:
        return source.checked_points(design.points)
    if source.held_out:
        X, y = source.held_out
        return rows.take(X, np.arange(min(len(y), evaluation_size(n))))
    return None


def _probe_learner(cells: list[Cell], design: Design) -> tuple[_Findings, FitTime]:
    """Probe at the smallest size. If those samples are too small to fit, probe at the largest."""
    smallest = cells[0]
    largest = cells[-1]
    try:
        return _probe(smallest, partial(_examine, smallest, design))
    except RunError as error:
        if len(cells) == 1 or error.__cause__ is None:
            raise
        return _probe(largest, partial(_examine, largest, design))


def _probe(cell: Cell, examine: Callable[[Fits], T]) -> tuple[T, FitTime]:
    """The result of `examine` on a fit of a new sample, and the time of both."""
    seed = cell.source.seed
    streams = (stream(seed, "probe", cell.n, number) for number in range(_PROBE_SAMPLES))
    samples = (cell.source.draw(cell.n, rng) for rng in streams)
    return first_fit(cell.name, cell.learner, samples, fit_seed(seed, "probe"), examine)


def _examine(cell: Cell, design: Design, fit: Fits) -> _Findings:
    """Check that the loss and the snapshots work for this fit, and choose its norm."""
    if not fit.offers(cell.scoring.kind):
        verb = "Pass" if design.loss is None else "Choose"
        raise InputError(
            f"The loss {cell.scoring.name!r} needs {cell.scoring.kind}, which {cell.name} "
            f"does not give. {verb} loss='zero_one'."
        )
    if cell.learner.snapshots and isinstance(fit, ModelFit):
        first_pass(cell.learner, fit.X, fit.y, 0)
    points = cell.source.points(cell.n)
    cell.scoring.losses(fit, *points.loss)

    X, _ = points.norm
    ladder = ladder_for(design.norm, fit, cell.learner.estimator, X, cell.points)
    shape = Shape()
    if cell.stated and cell.stated.alpha is not None:
        with suppress(NormMismatchError):
            space = Norm("coefficients").space(X)
            shape = Shape(is_affine=True, has_intercept=space.has_intercept(space.embed(fit)))
    outputs = next(kind for kind in OUTPUTS if fit.offers(kind))
    return _Findings(ladder, outputs, shape)


def _with_layout(cell: Cell, norm: NormChoice) -> Cell:
    """Record the shapes of the vectors that a norm's function reads from a model.

    The shapes may depend on n, but all workers must expect the same ones.
    """
    function = function_of(norm)
    if function is None:
        return cell
    space = FunctionSpace(function)
    with suppress(RunError):  # then the cell's trials fail too, and say why
        _probe(cell, space.embed)
    return replace(cell, norm=replace(cell.norm, layout=space.layout))


def first_fit(
    name: str,
    learner: Learner,
    samples: Iterable[Sample],
    seed: int,
    examine: Callable[[Fits], T],
) -> tuple[T, FitTime]:
    """The result of `examine` on the first fit that works, and the time of both."""

    def timed_fit(X: Features, y: Array) -> tuple[T, FitTime]:
        start = time.perf_counter()
        fit = learner.fit(X, y, seed)
        fitted = time.perf_counter()
        result = examine(fit)
        return result, FitTime(fitted - start, time.perf_counter() - fitted, len(y))

    estimator_type = type(learner.estimator).__name__
    for X, y in samples:
        outcome = attempt(partial(timed_fit, X, y), seed)
        # A process's first fit of a type also imports and compiles, which spoils the estimate.
        if not isinstance(outcome, Failure) and estimator_type not in _fitted_types:
            _fitted_types.add(estimator_type)
            _, fit_time = outcome
            if fit_time.fitting < _QUICK_FIT_SECONDS or learner.batches:
                take_warnings()  # the second fit repeats them
                outcome = attempt(partial(timed_fit, X, y), seed)
        if not isinstance(outcome, Failure):
            return outcome
        failure = outcome
    if isinstance(failure.error, InputError):
        raise failure.error
    raise all_failed(name, "fit", failure.message, X) from failure.error


def first_pass(learner: Learner, X: Features, y: Array, seed: int) -> Fits:
    """The model after one call of `partial_fit`. Raises InputError if that call fails."""
    outcome = attempt(lambda: next(learner.passes(X, y, seed)), seed)
    if isinstance(outcome, Failure):
        raise InputError(
            f"The first call of partial_fit failed ({outcome.message}), so the training of "
            f"{intake.name_of(learner.estimator)} cannot be followed. Check its settings."
        )
    return outcome


def all_failed(name: str, what: str, message: str, X: Features) -> InputError | RunError:
    """The error for a learner whose fits on X all failed, one of them with `message`.

    `what` is the noun for one such fit in the error's text.
    """
    is_about_values = re.search("NaN|infinity|convert string|dtype|DType", message)
    if is_about_values and not rows.is_finite(X):
        return InputError(
            f"{name} cannot take the text, NaN or infinite values in X ({message}). "
            "Fix them, or use Table(X, y).encoded() or .standardized()."
        )
    remedy = remedy_for(message)
    if not remedy:
        remedy = " Check that its settings suit this data."
    return RunError(f"Every {what} of {name} that was tried failed ({message}).{remedy}")


def remedy_for(message: str) -> str:
    """A sentence to append to the message of a failed fit; empty if no remedy is known."""
    if "unknown categories" in message:
        return " A sample can lack a rare category: give the encoder handle_unknown or categories."
    return ""
