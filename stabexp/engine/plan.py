"""Before a study runs: adapt each learner at each size, try it once, and choose its norm."""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stabexp._types import Array, Features, Sample
from stabexp.adapters import intake
from stabexp.adapters.fits import OUTPUTS, Fits, ModelFit
from stabexp.adapters.learner import Learner
from stabexp.adapters.scoring import Scoring, choose_scoring
from stabexp.data import rows
from stabexp.data.perturbations import Perturbation, Replace
from stabexp.engine.seeds import fit_seed, stream
from stabexp.engine.source import Source, evaluation_size
from stabexp.errors import InputError, RunError
from stabexp.execution import memory
from stabexp.execution.guard import Failure, attempt, take_warnings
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
_warm: set[str] = set()


@dataclass(frozen=True)
class Design:
    """What the user asked to measure."""

    estimators: dict[str, dict[int, intake.Estimators]]  # for each name and each size
    sources: dict[int, Source]
    norm: NormChoice
    perturbation: Perturbation = field(default_factory=Replace)
    loss: Any = None
    points: Any = None
    snapshots: int = 0
    exact: bool | None = None


class Shape(NamedTuple):
    """What a first fit showed of a learner that states its α, whatever norm it is measured in."""

    is_affine: bool = False
    has_intercept: bool = False


@dataclass(frozen=True)
class Cell:
    """One learner at one sample size."""

    name: str
    learner: Learner
    source: Source
    perturbation: Perturbation
    problem: Problem
    stated: Stability | None
    scoring: Scoring
    points: Features  # the user's own, if any
    norm: Norm = field(default_factory=lambda: Norm("predictions"))
    outputs: str = "scores"  # the kind that quantities compare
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
        fixed = self.source.points(self.n)
        return float(np.average(self.scoring.at_zero(fixed.risk[1]), weights=fixed.chances))

    def space(self) -> Space:
        return self.norm.space(self.source.points(self.n).norm[0])


@dataclass
class Plan:
    ladders: dict[str, NormLadder] = field(default_factory=dict)
    seconds: dict[str, float] = field(
        default_factory=dict
    )  # of one fit, for each row of its sample
    _cells: list[Cell] = field(default_factory=list)

    @property
    def cells(self) -> list[Cell]:
        """Each in the norm on which its learner's ladder now stands."""
        return [self._on_its_rung(cell) for cell in self._cells]

    def _on_its_rung(self, cell: Cell) -> Cell:
        with on_ladder(cell.name):
            norm = self.ladders[cell.name].norm.with_kernel_of(
                cell.learner.estimator, cell.problem.d
            )
        if norm.kind == "predictions":
            return replace(cell, norm=replace(norm, points=cell.points), outputs=norm.outputs)
        return replace(cell, norm=replace(norm, layout=cell.norm.layout))


def remedy_for(message: str) -> str:
    """A sentence to append to the message of a failed fit, where the remedy is known."""
    if "unknown categories" in message:
        return " A sample can lack a rare category: give the encoder handle_unknown or categories."
    return ""


def first_fit(
    name: str,
    learner: Learner,
    samples: Iterable[Sample],
    seed: int,
    look: Callable[[Fits], T],
) -> tuple[T, float]:
    """What `look` makes of the first fit that works, and the seconds that the fit took."""

    def work(sample: Sample) -> tuple[T, float]:
        start = time.perf_counter()
        fit = learner.fit(*sample, seed)
        seconds = time.perf_counter() - start
        return look(fit), seconds

    for sample in samples:
        found = attempt(partial(work, sample), seed)
        kind = type(learner.estimator).__name__
        # A process's first fit of a kind also imports and compiles, which spoils the estimate.
        if not isinstance(found, Failure) and kind not in _warm:
            _warm.add(kind)
            if found[1] < 2 or learner.batches:
                take_warnings()
                found = attempt(partial(work, sample), seed)
        if not isinstance(found, Failure):
            return found
        outcome = found
    if isinstance(outcome.error, InputError):
        raise outcome.error
    raise all_failed(name, "fit", outcome.message, sample[0]) from outcome.error


def first_pass(learner: Learner, X: Features, y: Array, seed: int) -> Fits:
    found = attempt(lambda: next(learner.passes(X, y, seed)), seed)
    if isinstance(found, Failure):
        raise InputError(
            f"The first call of partial_fit failed ({found.message}), so the training of "
            f"{intake.name_of(learner.estimator)} cannot be followed. Check its settings."
        )
    return found


def all_failed(name: str, what: str, message: str, X: Features) -> InputError | RunError:
    """The error for a learner whose fits on X all failed, one of them with `message`."""
    about_cells = re.search("NaN|infinity|convert string|dtype|DType", message)
    if about_cells and not rows.is_finite(X):
        return InputError(
            f"{name} cannot take the text, NaN or infinite values in X ({message}). "
            "Fix them, or use Table(X, y).encoded() or .standardized()."
        )
    return RunError(
        f"Every {what} of {name} that was tried failed ({message})."
        + (remedy_for(message) or " Check that its settings suit this data.")
    )


def make_plan(design: Design) -> Plan:
    plan = Plan()
    for name, by_size in design.estimators.items():
        cells = [_cell(design, name, n) for n in by_size]
        try:
            found, plan.seconds[name] = _first_look(cells[0], design)
        except RunError as error:
            # The smallest samples may be too small for this learner.
            if len(cells) == 1 or error.__cause__ is None:
                raise
            found, plan.seconds[name] = _first_look(cells[-1], design)
        plan.ladders[name], outputs, shape = found
        plan._cells += [
            replace(_with_layout(cell, design.norm), outputs=outputs, shape=shape) for cell in cells
        ]
    if design.snapshots and not any(cell.learner.snapshots for cell in plan._cells):
        obstacle = plan._cells[0].learner.cannot_follow
        assert obstacle is not None
        raise InputError(obstacle.reason)
    descend(plan.ladders, lambda: plan.cells)
    return plan


def comparable(design: Design, plan: Plan) -> Design:
    """With one norm and one loss for all learners, where the user left those open."""
    cells = plan.cells
    if design.norm == "auto" and len({(c.norm.name, c.norm.kernel) for c in cells}) > 1:
        design = replace(design, norm="predictions")
    if design.loss is None and len({cell.scoring.name for cell in cells}) > 1:
        classify = [bool(cell.learner.target.classes) for cell in cells]
        if all(classify) or not any(classify):
            design = replace(design, loss="zero_one" if classify[0] else "squared")
    return design


def check_memory(
    design: Design, workers: int, trials: int = 1, pairs: int = 1, pilot: int = 0, budget: int = 0
) -> None:
    held = [
        intake.values_held(by_size[n].whole, n, source.d, evaluation_size(n), source.is_sparse)
        + 4.0 * pairs * (design.perturbation.k + design.snapshots) * source.d
        + pilot / 5 * (source.d + 16.0)  # a group of its fits, and their stack
        + budget / 5 * (n + 64.0)  # the search's starts
        for by_size in design.estimators.values()
        for n, source in design.sources.items()
    ]
    results = len(held) * trials * (20_000 + 400.0 * pairs * (1 + design.snapshots))
    memory.check(
        max(held),
        workers,
        results,
        f"sizes, trials, pairs, {'snapshots, ' if design.snapshots else ''}pilot, search or jobs",
    )


def _cell(design: Design, name: str, n: int) -> Cell:
    source = design.sources[n]
    (X, y), classes = source.population, getattr(source.data, "classes", None)
    learner = intake.adapt(design.estimators[name][n], [(X, y)], classes, design.exact)
    learner.snapshots = 0 if learner.cannot_follow else design.snapshots
    problem = Problem(
        n=n, d=source.d, feature_bound=source.feature_bound, target_bound=source.target_bound
    )
    stated = learner.stability(problem, fit_seed(source.seed, "trial", n, 0))
    scoring = choose_scoring(design.loss, stated.loss if stated else None, learner.target, y)
    points = design.points
    if points is not None:
        points = (
            source.whole._points(points) if source.table is not None else rows.as_points(points, X)
        )
    if points is None and source.held_out:
        points = rows.take(
            source.held_out[0], np.arange(min(len(source.held_out[1]), evaluation_size(n)))
        )
    return Cell(name, learner, source, design.perturbation, problem, stated, scoring, points)


def _probe(cell: Cell, look: Callable[[Fits], T]) -> tuple[T, float]:
    """What `look` makes of a fit, and the seconds that a fit takes for each row."""
    seed, n = cell.source.seed, cell.n
    samples = (cell.source.draw(n, stream(seed, "probe", n, k)) for k in range(8))
    found, seconds = first_fit(cell.name, cell.learner, samples, fit_seed(seed, "probe"), look)
    return found, seconds / n


def _first_look(cell: Cell, design: Design) -> tuple[tuple[NormLadder, str, Shape], float]:
    def look(fit: Fits) -> tuple[NormLadder, str, Shape]:
        if not fit.offers(cell.scoring.kind):
            raise InputError(
                f"The loss {cell.scoring.name!r} needs {cell.scoring.kind}, which {cell.name} "
                f"does not give. {'Pass' if design.loss is None else 'Choose'} loss='zero_one'."
            )
        if cell.learner.snapshots and isinstance(fit, ModelFit):
            first_pass(cell.learner, fit.X, fit.y, 0)
        fixed = cell.source.points(cell.n)
        cell.scoring.losses(fit, *fixed.loss)
        ladder = ladder_for(design.norm, fit, cell.learner.estimator, fixed.norm[0], cell.points)
        shape = Shape()
        if cell.stated and cell.stated.alpha is not None:
            with suppress(NormMismatchError):
                space = Norm("coefficients").space(fixed.norm[0])
                shape = Shape(True, space.has_intercept(space.embed(fit)))
        return ladder, next(kind for kind in OUTPUTS if fit.offers(kind)), shape

    return _probe(cell, look)


def _with_layout(cell: Cell, norm: NormChoice) -> Cell:
    """The shape of a function's vectors may depend on n, but all workers must expect the same."""
    if (function := function_of(norm)) is None:
        return cell
    space = FunctionSpace(function)
    with suppress(RunError):  # then its trials fail too, and say why
        _probe(cell, space.embed)
    return replace(cell, norm=replace(cell.norm, layout=space.layout))
