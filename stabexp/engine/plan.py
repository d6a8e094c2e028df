"""Before a study runs: adapt each learner at each size, try it once, and choose its norm."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from stabexp._types import Features, Sample
from stabexp.adapters import intake
from stabexp.adapters.fits import Fits
from stabexp.adapters.learner import Learner
from stabexp.adapters.scoring import Scoring, choose_scoring
from stabexp.data import rows
from stabexp.engine.seeds import fit_seed, stream
from stabexp.engine.source import Source, evaluation_size
from stabexp.errors import InputError, RunError
from stabexp.execution import memory
from stabexp.execution.guard import Failure, attempt, take_warnings
from stabexp.norms.choice import Norm, NormLadder, ladder_for
from stabexp.norms.space import Space
from stabexp.theory.bounds import Geometry
from stabexp.theory.stability import Problem, Stability

_warm: set[str] = set()


@dataclass(frozen=True)
class Cell:
    """One learner at one sample size."""

    name: str
    learner: Learner
    source: Source
    problem: Problem
    stated: Stability | None
    scoring: Scoring
    norm: Norm

    @property
    def n(self) -> int:
        return self.problem.n

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.norm.kind, self.norm.q, self.problem.d)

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
        return [replace(cell, norm=self.ladders[cell.name].norm) for cell in self._cells]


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
    look: Callable[[Fits], Any],
) -> tuple[Any, float]:
    """What `look` makes of the first fit that works, and the seconds that the fit took."""

    def work(sample: Sample) -> tuple[Any, float]:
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


def make_plan(
    estimators: dict[str, dict[int, Any]], source: Source, norm: str | float, loss: Any
) -> Plan:
    """`estimators` holds, for each name, the estimator at each size."""
    plan = Plan()
    for name, by_size in estimators.items():
        cells = [_cell(name, estimator, source, n, loss) for n, estimator in by_size.items()]
        plan.ladders[name], plan.seconds[name] = _probe(cells, norm, loss is not None)
        plan._cells += cells
    return plan


def check_memory(
    estimators: dict[str, dict[int, Any]], source: Source, trials: int, pairs: int, workers: int
) -> None:
    held = [
        intake.values_held(estimator, n, source.d, evaluation_size(n), source.is_sparse)
        for by_size in estimators.values()
        for n, estimator in by_size.items()
    ]
    results = len(held) * trials * (4000 + 400.0 * pairs)
    memory.check(
        max(held) + 4.0 * pairs * source.d, workers, results, "sizes, trials, pairs or jobs"
    )


def _cell(name: str, estimator: Any, source: Source, n: int, loss: Any) -> Cell:
    learner = intake.adapt(estimator, [source.population], getattr(source.data, "classes", None))
    problem = Problem(
        n=n, d=source.d, feature_bound=source.feature_bound, target_bound=source.target_bound
    )
    stated = learner.stability(problem, fit_seed(source.seed, "trial", n, 0))
    own = stated.loss if stated else None
    scoring = choose_scoring(loss, own, learner.target, source.population[1])
    return Cell(name, learner, source, problem, stated, scoring, Norm("predictions"))


def _probe(cells: list[Cell], norm: str | float, loss_chosen: bool) -> tuple[NormLadder, float]:
    def probe(cell: Cell) -> tuple[NormLadder, float]:
        source, points = cell.source, cell.source.points(cell.n)

        def look(fit: Fits) -> NormLadder:
            if not fit.offers(cell.scoring.kind):
                raise InputError(
                    f"The loss {cell.scoring.name!r} needs {cell.scoring.kind}, which {cell.name} "
                    f"does not give. {'Choose' if loss_chosen else 'Pass'} loss='zero_one'."
                )
            cell.scoring.losses(fit, *points.loss)
            return ladder_for(norm, fit, cell.learner.estimator, points.norm[0])

        samples = (source.draw(cell.n, stream(source.seed, "probe", cell.n, k)) for k in range(8))
        seed = fit_seed(source.seed, "probe")
        ladder, seconds = first_fit(cell.name, cell.learner, samples, seed, look)
        return ladder, seconds / cell.n

    try:
        return probe(cells[0])
    except RunError as error:
        # The smallest samples may be too small for this learner.
        if len(cells) == 1 or error.__cause__ is None:
            raise
        return probe(cells[-1])
