"""`measure`: stability across sample sizes, against the theory."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from stabexp._types import Array
from stabexp.adapters import intake
from stabexp.analysis.checks import rehearse
from stabexp.analysis.claims import Claim
from stabexp.analysis.measurands import OfPair
from stabexp.analysis.quantities import Quantity
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Study
from stabexp.analysis.study import analyse
from stabexp.data.perturbations import Perturbation, Replace, as_perturbation
from stabexp.data.synthetic import SyntheticClassification, SyntheticRegression
from stabexp.engine import source
from stabexp.engine.design import Design, check_memory
from stabexp.engine.plan import comparable, make_plan
from stabexp.engine.seeds import root_seed
from stabexp.engine.study import rehearse_quantities, run_study
from stabexp.engine.study_job import StudyJob
from stabexp.errors import InputError, check_count, check_number, check_switch
from stabexp.execution.guard import guarded
from stabexp.execution.runner import Runner, worker_count
from stabexp.norms.choice import NormChoice, check_norm, norm_at, norm_setting
from stabexp.report import catalogue, store
from stabexp.workflows.output import Output, describe_run, warn
from stabexp.workflows.questions import labels_of, questions

SIZES = (100, 200, 400, 800, 1600)


def measure(
    learners: Any,
    data: Any = None,
    *,
    sizes: Iterable[int] | None = None,
    trials: int = 200,
    pairs: int = 1,
    norm: NormChoice = "auto",
    delta: float = 0.05,
    a: float = 2.0,
    claims: Iterable[Claim] = (),
    rng: Any = 0,
    n_jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    loss: str | Callable[[Array, Array], Any] | None = None,
    pilot: int | None = None,
    search: int = 0,
    figures: store.FigureChoice | None = None,
    command: str | None = None,
    quantities: Iterable[str | Quantity] = (),
    perturbation: str | Perturbation = "replace",
    points: Any = None,
    snapshots: int = 0,
    holdout: float | None = None,
    exact: bool | None = None,
) -> Study:
    """Measure how far a change to the sample moves each learner, and check every claim.

    Parameters
    ----------
    learners : an estimator, a function from n to one, or a dict of names to either.
    data : anything with `sample(n, rng)`, or a function from n to that; synthetic by default.
    sizes, trials, pairs : the sample sizes, the samples at each, and the neighbours of each sample.
    norm : "auto", a number q for ℓq on the coefficients, "rkhs", "predictions", "parameters", or
        a function from a fitted model to a vector or to a dict of named vectors.
    delta, a : the δ of the probability bounds, and the a of the deformed gap.
    claims : bounds of your own.
    loss : the loss of the gaps, by name or as a function of (y_true, y_predicted).
    pilot : how many separate fits estimate E h_S; 100 by default, and 20 in an RKHS.
    search : if above 0, the budget of a worst-case search at each size.
    out : a folder for the result. An interrupted run resumes from it.
    figures, command : as in `save`.
    quantities : what else to measure for each pair: a `Quantity`, "squared_distance",
        "mean_loss_change" or "prediction_change".
    perturbation : "replace", "remove", `Replace(k)` or `Remove(k)`.
    points : the rows at which predictions are compared; by default they come from the data.
    snapshots : if above 0, also record each pair's distance this often along its training.
    holdout : the share of a `Table` that no sample draws on, and on which learners are compared.
        The size is then by default that of the rest.
    exact : True measures the minimiser of a linear model, and False its solver as it runs. By
        default it is the solver, unless that is a direct one.
    rng : a seed, a Generator, or None for a new seed.
    n_jobs, progress : the processes (−1 for all cores), and whether to show a progress bar.

    Returns
    -------
    A `Study`.

    Examples
    --------
    >>> import stabexp
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50, 200], trials=30)
    >>> round(float(study.rates.set_index("quantity").loc["distance", "slope"]))
    -1
    """
    if holdout is not None and sizes is None and not callable(data):
        sizes = [source.size_after_holdout(data, holdout)]
    sizes, change = check_sizes(sizes), as_perturbation(perturbation)
    asked, seed, workers = questions(claims, quantities), root_seed(rng), worker_count(n_jobs)
    # With prediction_change, points have a use also in a norm that compares no predictions.
    if norm in ("auto", "predictions") or "prediction_change" not in asked.quantities:
        norm = norm_at(norm, points)
    chosen = {
        "sizes": sizes,
        "trials": check_count("trials", trials),
        "pairs": check_count("pairs", pairs),
        "norm": norm_setting(check_norm(norm)),
        "delta": check_delta(delta),
        "a": check_number("a", a, 1),
        "pilot": None if pilot is None else check_count("pilot", pilot, 3),
        "search": check_count("search", search, 0),
        **change._record,
    }
    optional = {
        "holdout": holdout and check_number("holdout", holdout, 0, 1),
        "exact": check_switch("exact", exact),
    }
    chosen |= {name: value for name, value in optional.items() if value is not None}
    change._check(sizes[0])
    if search and change != Replace():
        raise InputError(
            f"The search looks for the worst single replacement, but the study is about "
            f"{change._phrase}. Leave search out, or use perturbation='replace'."
        )
    if check_count("snapshots", snapshots, 0):
        chosen["snapshots"] = int(snapshots)
        if change._not_a_redraw:
            raise InputError(
                f"Twins share their steps only under replacement, but the study is about "
                f"{change._phrase}. Leave snapshots out, or use perturbation='replace'."
            )
    estimators = intake.at_sizes(learners, sizes, change._rows_lost)
    sources = source.at_sizes(
        default_data(estimators) if data is None else data, sizes, seed, holdout
    )
    distributions = list({id(each): each.whole for each in sources.values()}.values())
    design = Design(
        estimators, sources, check_norm(norm), change, loss, points, int(snapshots), exact
    )
    functions = {k: q.function for k, q in asked.quantities.items() if isinstance(q, OfPair)}
    info = describe_run(distributions, seed, chosen) | {"quantities": labels_of(asked)}
    own_figures = catalogue.of_study(info, [claim.name for claim in asked.claims])
    info |= store.presentation(figures=figures, command=command, own_figures=own_figures)
    inputs = (chosen, seed, info["data"], estimators, loss, design.norm, functions, points)
    output = Output(out, overwrite, *inputs)
    check_memory(design, workers, trials, pairs, pilot or 0, search)
    with guarded():
        plan = make_plan(design)
        if holdout and (alike := comparable(design, plan)) is not design:
            plan = make_plan(alike)
        job = StudyJob(plan.cells, functions, pairs, pilot, search)
        if own := [name for name, label in info["quantities"].items() if label]:
            rehearse_quantities(plan, job, own)
    rehearse(asked.claims, plan.cells, trials, {"delta": delta, "a": a})
    remarks = Remarks(*distributions, *sources.values())

    def compute(runner: Runner) -> Study:
        records = run_study(plan, job, runner, trials)
        with guarded():
            return analyse(plan, records, asked, info, remarks)

    study = output.produce(compute, n_jobs, progress)
    warn(remarks)
    return study


def check_delta(delta: Any) -> float:
    return check_number("delta", delta, 1e-300, 1, ends="[)")


def check_sizes(sizes: Any) -> list[int]:
    listed = SIZES if sizes is None else list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if not listed:
        raise InputError("sizes is empty. Give at least one sample size.")
    return sorted({check_count("Each size", n, 2) for n in listed})


def default_data(estimators: dict[str, dict[int, intake.Estimators]]) -> Any:
    each = (one.whole for by_size in estimators.values() for one in by_size.values())
    classifies = "classifier" in map(intake.declared_role, each)
    return SyntheticClassification() if classifies else SyntheticRegression()
