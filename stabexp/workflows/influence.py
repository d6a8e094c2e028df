"""`influence`: which rows of one training set a model leans on."""

import os
from collections.abc import Sized
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.adapters import intake
from stabexp.analysis import ranking
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Influence
from stabexp.data.perturbations import Perturbation, as_perturbation
from stabexp.data.table import Table
from stabexp.engine.given_sample import GivenRun, check_memory
from stabexp.engine.seeds import root_seed, stream
from stabexp.errors import InputError, check_count
from stabexp.execution.guard import guarded
from stabexp.execution.runner import Runner, worker_count
from stabexp.norms.choice import NormChoice, check_norm, norm_at, norm_setting
from stabexp.report import store
from stabexp.workflows.neighbours import positions
from stabexp.workflows.output import Output, describe_run, warn


def influence(
    learner: Any,
    X: Any,
    y: Any = None,
    *,
    perturbation: str | Perturbation = "replace",
    norm: NormChoice = "auto",
    rng: Any = 0,
    n_jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    rows: Any = None,
    draws: int = 5,
    resamples: int = 100,
    figures: store.FigureChoice | None = None,
    command: str | None = None,
    points: Any = None,
) -> Influence:
    """Rank the rows of (X, y), or of the `Table` X, by how far each moves the fitted model.

    perturbation: "replace" each row by `draws` other rows in turn and average, or "remove" it.
    norm: "auto" means "predictions" here, which does not depend on the columns' units.
    rows: positions to rank, or how many to pick at random; by default, all.
    resamples: bootstrap fits, for each row's prediction spread and label-flip rate.
    out: a folder for the result. An interrupted run resumes from it.
    figures, command: as in `save`.
    points: the rows at which predictions are compared; by default, those of X.
    """
    if isinstance(X, Table) != (y is None):
        raise InputError("Give influence either X and y, or a Table alone.")
    table, seed = X if y is None else Table(X, y), root_seed(rng)
    norm = "predictions" if check_norm(norm) == "auto" else norm_at(norm, points)
    shown, remarks = _shown(rows, len(table), seed), Remarks(table.notes)
    way = as_perturbation(perturbation)
    if way.k > 1:
        raise InputError(f"influence ranks single rows, so it takes no {way!r}. Use measure.")
    changes = way._of_rows((table.X, table.y), shown, draws, stream(seed, "donors"))
    draws = len(changes) // len(shown)
    chosen = {
        "perturbation": way._name,
        "norm": norm_setting(norm),
        "draws": draws,
        "resamples": check_count("resamples", resamples, 0),
        "n": len(table),
        "rows": len(shown),
    }
    if len(shown) < len(table):
        remarks.note(f"Only {len(shown):,} of the {len(table):,} rows are ranked.")
    estimators = intake.estimators_for(learner, len(table), changes.rows_lost)
    info = describe_run([table], seed, chosen) | store.presentation(
        figures=figures, command=command
    )
    output = Output(out, overwrite, chosen, seed, info["data"], estimators, shown, norm, points)
    check_memory(estimators.whole, table.X, len(shown) * (draws + resamples), worker_count(n_jobs))
    run = GivenRun(
        learner, table.X, table.y, changes, norm=norm, points=points, seed=seed, shown=shown
    )

    def compute(runner: Runner) -> Influence:
        records = run.run(runner, resamples=resamples, noise=True)
        with guarded():
            return ranking.influence(records, table, info, remarks)

    result = output.produce(compute, n_jobs, progress)
    warn(remarks)
    return result


def _shown(rows: Any, n: int, seed: int) -> Array:
    if rows is None:
        return np.arange(n)
    if isinstance(rows, Sized):
        return np.unique(positions(rows, n))
    return np.sort(stream(seed, "rows").permutation(n)[: check_count("rows", rows)])
