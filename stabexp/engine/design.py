"""What a study is asked to measure, and whether that fits in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from numpy.typing import ArrayLike

from stabexp._types import Array, DataLike
from stabexp.adapters import intake
from stabexp.data.perturbations import Perturbation, Replace
from stabexp.engine.search import BUDGET_PER_START
from stabexp.engine.source import Source, evaluation_size
from stabexp.execution import memory
from stabexp.norms.choice import NormChoice
from stabexp.theory.user_loss import LossLike

# A loss by name or as a `Loss`, or a function of (y_true, y_predicted).
LossChoice: TypeAlias = LossLike | Callable[[Array, Array], ArrayLike]

# The rough size of a study's results.
_BYTES_PER_TRIAL = 20_000
_BYTES_PER_PAIR = 400.0  # and as much again for each snapshot


@dataclass(frozen=True)
class Design:
    """What the user asked to measure. The last five fields are as in `measure`."""

    estimators: dict[str, dict[int, intake.Estimators]]  # for each learner's name and each size
    sources: dict[int, Source]  # for each size
    norm: NormChoice
    perturbation: Perturbation = field(default_factory=Replace)
    loss: LossChoice | None = None
    points: DataLike | None = None
    snapshots: int = 0
    exact: bool | None = None


def check_memory(
    design: Design,
    workers: int,
    trials: int = 1,
    pairs: int = 1,
    pilot: int | None = None,
    budget: int = 0,
) -> None:
    """Raise InputError unless the workers and the results of this study fit in memory."""
    pilot_fits = 0 if pilot is None else pilot

    def values_in_worker(estimators: intake.Estimators, n: int, source: Source) -> float:
        d = source.d
        of_fit = intake.values_held(estimators.whole, n, d, evaluation_size(n), source.is_sparse)
        of_pairs = 4.0 * pairs * (design.perturbation.k + design.snapshots) * d
        of_pilot = pilot_fits / 5 * (d + 16.0)  # one group of its fits, and their stack
        of_search = budget / BUDGET_PER_START * (n + 64.0)  # its random starts
        return of_fit + of_pairs + of_pilot + of_search

    values_by_cell = []
    for by_size in design.estimators.values():
        for n, source in design.sources.items():
            values_by_cell.append(values_in_worker(by_size[n], n, source))
    bytes_per_trial = _BYTES_PER_TRIAL + _BYTES_PER_PAIR * pairs * (1 + design.snapshots)
    result_bytes = len(values_by_cell) * trials * bytes_per_trial

    snapshots = "snapshots, " if design.snapshots else ""
    remedy = f"sizes, trials, pairs, {snapshots}pilot, search or jobs"
    memory.check(max(values_by_cell), workers, result_bytes, remedy)
