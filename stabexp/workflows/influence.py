"""`influence`: which rows of one training set a model leans on."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.adapters import intake
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.learner import Learner
from stabexp.analysis import bootstrap, ranking
from stabexp.analysis.overview import printable
from stabexp.analysis.results import Influence
from stabexp.analysis.tables import study_table
from stabexp.data import rows as row_tools
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.data.perturbations import Perturbation, Remove, as_perturbation
from stabexp.data.table import Table
from stabexp.engine.given_job import Ranked
from stabexp.engine.given_sample import GivenRun, check_memory
from stabexp.engine.seeds import stream
from stabexp.errors import InputError, check_count, check_number
from stabexp.execution.guard import guarded
from stabexp.execution.runner import Runner, worker_count
from stabexp.norms.choice import NormChoice, check_norm, norm_at, norm_setting
from stabexp.report import store
from stabexp.workflows.flip import Flipper
from stabexp.workflows.neighbours import positions
from stabexp.workflows.output import Output, describe_run, warn
from stabexp.workflows.own_table import OwnTable


# These tell a default from the same value given by the caller.
class _DefaultCount(int):
    pass


class _DefaultName(str):
    pass


_AT_LEAST, _REPLACE = _DefaultCount(5), _DefaultName("replace")
_SECONDS = 2.0  # that more draws may cost, by the adapter's formula


def influence(
    learner: Any,
    X: Any,
    y: Any = None,
    *,
    perturbation: str | Perturbation = _REPLACE,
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
    groups: Any = None,
    sample_weight: Any = None,
    exact: bool | None = None,
    flip: str | Iterable[str] = (),
) -> Influence:
    """Rank the rows of one training set by how far each moves the fitted model.

    Parameters
    ----------
    X, y : the rows; or a `Table` alone.
    perturbation : "replace" each row by `draws` other rows in turn and average, or "remove" it.
    draws : by default 5, and more where refits are cheap. 0 gives the bootstrap alone.
    norm : "auto" means "predictions" here, which does not depend on the columns' units.
    rows : positions to rank, or how many to pick at random; by default, all.
    resamples : bootstrap fits, for the spread of each prediction and the flips of its label.
    points : new rows at which predictions are compared and resampled; by default, those of X.
    threshold : the probability at which a label flips; by default the model's own rule.
    groups : a name for each row. Whole groups are then removed, ranked and resampled.
    sample_weight : a weight for each row, which every fit gets.
    exact : True measures the minimiser of a linear model, and False its solver as it runs. By
        default it is the minimiser if the learner's own fit converged.
    flip : terms for which `flip_sign` is run too.
    rng, n_jobs, out, overwrite, progress, figures, command : as in `measure`.

    Returns
    -------
    An `Influence`.

    Examples
    --------
    >>> import stabexp
    >>> from sklearn.linear_model import Ridge
    >>> X, y = stabexp.SyntheticRegression(3).sample(50, 0)
    >>> y[7] += 5
    >>> int(stabexp.influence(Ridge(), X, y).rows["held_out_loss"].idxmax())
    7
    """
    own = OwnTable(learner, X, y, groups, sample_weight, exact, rng)
    table, seed, remarks = own.table, own.seed, own.remarks
    # The bootstrap has a use for points also in a norm that compares no predictions.
    norm = (
        "predictions"
        if check_norm(norm) == "auto"
        else norm_at(norm, None if resamples else points)
    )
    way = _way(perturbation, own)
    ranked = _ranked(own, rows, points, ranks=check_count("draws", draws, 0) > 0)
    adapter = own.adapter(len(table), ranked.removals.losses)
    changes: Changes = ranked.removals
    if not way._rows_lost and draws:
        count = _affordable(adapter, table) if draws is _AT_LEAST else draws
        changes = way._of_rows((table.X, table.y), ranked.shown, count, stream(seed, "donors"))
    terms = list(flip) if isinstance(flip, Iterable) and not isinstance(flip, str) else [flip]
    chosen: dict[str, Any] = {
        "perturbation": way._name,
        "norm": norm_setting(norm),
        "draws": len(changes) // max(len(ranked.shown), 1),
        "resamples": check_count("resamples", resamples, 0),
        "n": len(table),
        "rows": len(ranked.shown),
    }
    if not (draws or resamples or terms):
        raise InputError("With draws=0 and resamples=0 there is nothing to do. Raise one of them.")
    optional = {
        "threshold": None if threshold is None else check_number("threshold", threshold, 0, 1),
        "groups": own.groups and len(own.groups.names),
        "weighted": None if own.weights is None else True,
        "exact": own.exact,
        "points": None if points is None else len(ranked.point_names),
    }
    chosen |= {name: value for name, value in optional.items() if value is not None}
    info = describe_run([table], seed, chosen) | store.presentation(
        figures=figures, command=command
    )
    estimators = intake.estimators_for(learner, len(table), ranked.removals.losses)
    inputs = chosen, seed, info["data"], estimators, ranked.shown, norm, ranked.points, own.inputs
    output = Output(out, overwrite, *inputs)
    outputs = len(changes) + len(ranked.point_names) * resamples
    check_memory(estimators.whole, table.X, outputs, worker_count(n_jobs))
    points = None if points is None else ranked.points
    run = GivenRun(
        adapter, table.X, table.y, changes, norm=norm, points=points, seed=seed, ranked=ranked
    )
    if threshold is not None and not bootstrap.has_one_probability(run.job):
        raise InputError(
            "threshold needs two classes and a learner with predict_proba. Leave it out."
        )
    flippers = [Flipper(own, term) for term in dict.fromkeys(terms)]

    def compute(runner: Runner) -> Influence:
        for caution in (
            remarks.cautions if run.fit_seconds * len(changes) > 20 and not adapter.batches else ()
        ):
            runner.say(f"Caution: {printable(caution)}")  # before the wait, not only after it
        records = run.run(runner, resamples=resamples, noise=True)
        flips = study_table("flips", [_flip_lines(flipper) for flipper in flippers])
        with guarded():
            return replace(ranking.influence(records, table, info, remarks), flips=flips)

    result = output.produce(compute, n_jobs, progress)
    warn(remarks)
    return result


def _way(perturbation: Any, own: OwnTable) -> Perturbation:
    way = Remove() if own.groups and perturbation is _REPLACE else as_perturbation(perturbation)
    if way.k > 1:
        raise InputError(
            f"influence ranks single rows, so it takes no {way!r}. Use groups, or measure."
        )
    if own.groups and not way._rows_lost:
        raise InputError("Groups are removed, not replaced. Leave perturbation out.")
    return way


def _ranked(own: OwnTable, rows: Any, points: Any, *, ranks: bool) -> Ranked:
    table, groups = own.table, own.groups
    count = len(groups.names if groups else table)
    shown = _shown(rows, count, own.seed)
    if len(shown) < count:
        own.remarks.note(
            f"Only {len(shown):,} of the {count:,} {'groups' if groups else 'rows'} are ranked."
        )
    at = np.sort(groups.rows_of(shown)) if groups else shown
    shown = shown if ranks else shown[:0]
    removals = groups.removals(shown) if groups and ranks else Removals(shown[:, None])
    if points is None:
        names = ranking.names_of(table.row_names)[at]
        return Ranked(shown, removals, groups, row_tools.take(table.X, at), names, at)
    new = table._points(points)
    names = points.index.to_numpy() if isinstance(points, pd.DataFrame) else np.arange(new.shape[0])
    return Ranked(shown, removals, groups, new, ranking.names_of(names), None)


def _flip_lines(flipper: Flipper) -> dict[str, Any]:
    flip, searched = flipper.search()
    line = {"term": flip.term, "before": flip.before, "after": flip.after, "searched": searched}
    if flip.rows is None:
        return line
    names = (
        ranking.names_of(flipper.own.table.row_names)[flip.rows]
        if flip.groups is None
        else flip.groups
    )
    return line | {"count": len(names), "row": [str(name) for name in names]}


def _affordable(adapter: Learner, table: Table) -> int:
    """It depends on the table and not on the rows ranked, so that those keep their distances."""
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
