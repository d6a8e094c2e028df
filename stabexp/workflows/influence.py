"""`influence`: which rows of one training set a model leans on."""

import contextlib
import os
import warnings
from collections.abc import Sized
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.adapters import intake
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.learner import Learner
from stabexp.analysis import effects, ranking
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Influence
from stabexp.data.changes import Replacements
from stabexp.data.perturbations import Perturbation, as_perturbation
from stabexp.data.table import Table
from stabexp.engine.given_sample import GivenRun, check_memory
from stabexp.engine.seeds import root_seed, stream
from stabexp.errors import InputError, check_count, check_number
from stabexp.execution.guard import guarded
from stabexp.execution.runner import Runner, worker_count
from stabexp.norms.choice import NormChoice, check_norm, norm_at, norm_setting
from stabexp.report import store
from stabexp.workflows.neighbours import positions
from stabexp.workflows.output import Output, describe_run, warn


class _Default(int):
    """Tells a default from the same number given by the caller."""


_AT_LEAST = _Default(5)
_SECONDS = 2.0  # that more draws may cost, by the adapter's formula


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
    draws: int = _AT_LEAST,
    resamples: int = 100,
    figures: store.FigureChoice | None = None,
    command: str | None = None,
    points: Any = None,
    threshold: float | None = None,
) -> Influence:
    """Rank the rows of (X, y), or of the `Table` X, by how far each moves the fitted model.

    perturbation: "replace" each row by `draws` other rows in turn and average, or "remove" it.
    draws: by default 5, and as many more as take about two seconds where refits are cheap.
    threshold: the probability at which a label flips; by default the model's own rule.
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
    shown, remarks = _shown(rows, len(table), seed), Remarks(table)
    way = as_perturbation(perturbation)
    if way.k > 1:
        raise InputError(f"influence ranks single rows, so it takes no {way!r}. Use measure.")
    if draws is _AT_LEAST:
        draws = _affordable(learner, table)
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
    if threshold is not None:
        chosen["threshold"] = check_number("threshold", threshold, 0, 1)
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
    if threshold is not None and not effects.has_one_probability(run.job):
        raise InputError(
            "threshold needs two classes and a learner with predict_proba. Leave it out."
        )

    def compute(runner: Runner) -> Influence:
        records = run.run(runner, resamples=resamples, noise=True)
        with guarded():
            return ranking.influence(records, table, info, remarks)

    result = output.produce(compute, n_jobs, progress)
    warn(remarks)
    return result


def _affordable(learner: Any, table: Table) -> int:
    """It depends on the table and not on the rows ranked, so that those keep their distances."""
    adapter = intake.adapt(intake.estimators_for(learner, len(table)), [(table.X, table.y)])
    each_row = len(table) * adapter.neighbour_cost(len(table), table.X.shape[-1])
    draws = int(_SECONDS / each_row)
    return draws if draws > _AT_LEAST and _takes_batches(adapter, table) else int(_AT_LEAST)


def _takes_batches(adapter: Learner, table: Table) -> bool:
    """An adapter may turn its fast way down once it has seen the fit."""
    probe = Replacements(
        np.zeros((1, 1), dtype=int), table.X, table.y, np.array([[len(table) - 1]])
    )
    # The run itself reports a fit that fails or warns.
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        fit = adapter.fit(table.X, table.y, 0)
        return isinstance(fit, LinearFits) and bool(
            adapter.neighbours(fit, table.X, table.y, probe)
        )
    return False


def _shown(rows: Any, n: int, seed: int) -> Array:
    if rows is None:
        return np.arange(n)
    if isinstance(rows, Sized):
        return np.unique(positions(rows, n))
    return np.sort(stream(seed, "rows").permutation(n)[: check_count("rows", rows)])
