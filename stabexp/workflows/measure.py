"""`measure`: stability across sample sizes, against the theory."""

import os
from collections.abc import Iterable, Mapping

from stabexp._types import DataLike, LearnerLike, SeedLike
from stabexp.adapters import intake
from stabexp.analysis.checks import try_bounds
from stabexp.analysis.claims import Claim
from stabexp.analysis.measurands import OfPair
from stabexp.analysis.quantities import Quantity
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Study
from stabexp.analysis.study import Questions, analyse
from stabexp.data.perturbations import Perturbation, as_perturbation
from stabexp.engine import source
from stabexp.engine.design import Design, LossChoice, check_memory
from stabexp.engine.pairs import PairFunction
from stabexp.engine.plan import Plan, comparable, make_plan
from stabexp.engine.seeds import root_seed
from stabexp.engine.source import Distribution, DistributionLike
from stabexp.engine.statistics import Statistic
from stabexp.engine.study import rehearse, run_study
from stabexp.engine.study_job import StudyJob
from stabexp.engine.work_keys import WorkKeys
from stabexp.errors import Unsupported, check_count, check_number, check_switch
from stabexp.execution.guard import guarded
from stabexp.execution.runner import Runner, worker_count
from stabexp.norms.choice import NormChoice, check_norm, norm_at
from stabexp.report import catalogue, store
from stabexp.workflows.arguments import check_delta, check_sizes, default_data
from stabexp.workflows.output import Output, describe_run, warn
from stabexp.workflows.questions import check_questions, optional_labels
from stabexp.workflows.run_settings import StudySettings
from stabexp.workflows.study_cache import check_cache, open_cache, with_free_quantities


def measure(
    learners: LearnerLike | Mapping[str, LearnerLike],
    data: DistributionLike | None = None,
    *,
    sizes: Iterable[int] | None = None,
    trials: int = 200,
    pairs: int = 1,
    norm: NormChoice = "auto",
    delta: float = 0.05,
    a: float = 2.0,
    claims: Iterable[Claim] = (),
    rng: SeedLike = 0,
    n_jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    loss: LossChoice | None = None,
    pilot: int | None = None,
    search: int = 0,
    figures: store.FigureChoice | None = None,
    command: str | None = None,
    quantities: Iterable[str | Quantity] = (),
    perturbation: str | Perturbation = "replace",
    points: DataLike | None = None,
    snapshots: int = 0,
    holdout: float | None = None,
    exact: bool | None = None,
    statistics: Mapping[str, Statistic] | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> Study:
    """Measure how far one changed example moves each learner, and check the bounds on that.

    Parameters
    ----------
    learners : estimator, callable, str or dict
        An estimator, a function from n to one, a preset such as "ridge", or a dict of names to
        any of these. All learners see the same samples.
    data : object or callable, optional
        Anything with `sample(n, rng)`, such as a `Table`, or a function from n to that. By default
        it is synthetic data that suits the learners.
    sizes : list of int, default (100, 200, 400, 800, 1600)
        The sample sizes n.
    trials : int, default 200
        The number of independent samples at each size.
    pairs : int, default 1
        The number of neighbours of each sample.
    norm : str, float or callable, default "auto"
        How two fits are compared. A number q is the ℓq distance of the coefficients, "rkhs" the
        kernel's own norm, "predictions" the root mean square change of the predictions, and
        "parameters" the ℓ2 distance of a network's weights. A function maps a fitted model to a
        vector, or to a dict of named vectors. "auto" takes the first of ℓ2, "rkhs" and
        "predictions" that suits the model.
    delta : float, default 0.05
        The failure probability δ of the probability bounds.
    a : float, default 2
        The constant of the deformed gap: the risk minus a/(a − 1) times the empirical risk.
    claims : list of Claim, optional
        Bounds of your own, which are checked as the paper's are.
    rng : int, Generator or None, default 0
        The seed of all randomness. None takes a new seed.
    n_jobs : int, optional
        The number of processes; 1 by default, and -1 for all cores. It changes no result.
    out : path, optional
        A folder for the tables, the figures and the page. An interrupted run resumes from it.
    overwrite : bool, default False
        Whether to replace a finished result in that folder.
    progress : bool, optional
        Whether to show a progress bar. By default a terminal or a notebook gets one.
    loss : str, Loss or callable, optional
        The loss of the risks and gaps; by default the learner's own. A function gets
        (y_true, y_predicted), with a classifier's labels, and has no bound on a loss or a gap.
    pilot : int, optional
        The number of separate fits that estimate the mean fit E h_S; 100, or 20 in an RKHS.
    search : int, default 0
        If above 0, so many pairs are tried in a search for the worst case at each size.
    figures : list, optional
        The figures to save: names as in `plot`, (name, x) pairs, or dicts of the arguments of
        `plot`. By default, all that apply are saved.
    command : str, optional
        What the page shows as the way to reproduce the run.
    quantities : list of str or Quantity, optional
        What else to measure for each pair: "squared_distance", "mean_loss_change",
        "prediction_change", or a `Quantity` of your own.
    perturbation : {"replace", "remove"}, Replace or Remove, default "replace"
        How a neighbouring sample differs from the sample.
    points : array or DataFrame, optional
        The rows at which predictions are compared. By default they are drawn from the data.
    snapshots : int, default 0
        If above 0, each pair's distance is also recorded this often along its training.
    holdout : float, optional
        The share of a `Table` that is set aside, and on which the learners are compared. The sample
        size is then by default that of the rest.
    exact : bool, optional
        True measures the exact solution of a linear model, and False the output of its own solver.
        By default it is the solver's output, unless the solver is a direct one.
    statistics : dict of str to callable, optional
        Functions from (fitted model, X, y) to a number. Each becomes a column of `samples`, and an
        array in the `Context` of a claim.
    cache : path, optional
        A folder that keeps the records of the fits. A later study reuses them if it differs only
        in its claims, delta, a, trials or sizes.

    Returns
    -------
    Study
        The measurements, and a verdict on each bound.

    Examples
    --------
    >>> import stabexp
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50, 200], trials=30)
    >>> round(float(study.rates.set_index("quantity").loc["distance", "slope"]))
    -1
    """
    if holdout is not None and sizes is None and not callable(data):
        sizes = [source.size_after_holdout(data, holdout)]
    sizes = check_sizes(sizes)
    perturbation = as_perturbation(perturbation)
    questions = check_questions(claims, quantities, statistics)
    cache_folder = check_cache(cache, out)
    seed = root_seed(rng)
    workers = worker_count(n_jobs)
    # With prediction_change, points have a use also in a norm that compares no predictions.
    if norm in ("auto", "predictions") or "prediction_change" not in questions.quantities:
        norm = norm_at(norm, points)
    settings = StudySettings(
        sizes=sizes,
        trials=check_count("trials", trials),
        pairs=check_count("pairs", pairs),
        norm=check_norm(norm),
        delta=check_delta(delta),
        a=check_number("a", a, 1),
        pilot=None if pilot is None else check_count("pilot", pilot, 3),
        search=check_count("search", search, 0),
        perturbation=perturbation,
        holdout=None if holdout is None else check_number("holdout", holdout, 0, 1),
        exact=check_switch("exact", exact),
        snapshots=check_count("snapshots", snapshots, 0),
    )
    design = _make_design(learners, data, settings, seed, loss, points)
    distributions = _distinct_distributions(design)
    functions = _pair_functions(questions)

    info = describe_run(distributions, seed, settings)
    info["quantities"] = optional_labels(questions)
    own_figures = catalogue.of_study(info, [claim.name for claim in questions.claims])
    info |= store.presentation(figures=figures, command=command, own_figures=own_figures)
    inputs = [settings.recorded(), seed, info["data"], design.estimators]
    inputs += [loss, settings.norm, functions, questions.statistics, points]
    output = Output(out, overwrite, inputs)

    check_memory(design, workers, settings.trials, settings.pairs, settings.pilot, settings.search)
    design, plan, job = _plan_and_rehearse(design, settings, questions, workers)
    remarks = Remarks(*distributions, *design.sources.values())

    keys = WorkKeys.by_position(job.cells)
    saved_work = None
    if cache_folder is not None:
        job = with_free_quantities(job)
        opened = open_cache(cache_folder, design, job, settings, seed)
        if isinstance(opened, Unsupported):
            remarks.caution(f"The cache is not used: {opened.reason}.")
        else:
            saved_work, keys = opened

    def compute(runner: Runner) -> Study:
        records = run_study(plan, job, runner, settings.trials, keys)
        records = [of_cell.with_only(functions, questions.statistics) for of_cell in records]
        with guarded():
            return analyse(plan, records, questions, info, remarks)

    study = output.produce(compute, n_jobs, progress, saved_work)
    warn(remarks)
    return study


def _make_design(
    learners: LearnerLike | Mapping[str, LearnerLike],
    data: DistributionLike | None,
    settings: StudySettings,
    seed: int,
    loss: LossChoice | None,
    points: DataLike | None,
) -> Design:
    rows_lost = settings.perturbation._rows_removed
    estimators = intake.at_sizes(learners, settings.sizes, rows_lost, data)
    if data is None:
        data = default_data(estimators)
    return Design(
        estimators=estimators,
        sources=source.at_sizes(data, settings.sizes, seed, settings.holdout),
        norm=settings.norm,
        perturbation=settings.perturbation,
        loss=loss,
        points=points,
        snapshots=settings.snapshots,
        exact=settings.exact,
    )


def _distinct_distributions(design: Design) -> list[Distribution]:
    """The user's data once, or once for each size if it is a function of n."""
    return [distinct.whole for distinct in dict.fromkeys(design.sources.values())]


def _pair_functions(questions: Questions) -> dict[str, PairFunction]:
    """The quantities that the engine computes for each pair of fits."""
    return {
        name: quantity.function
        for name, quantity in questions.quantities.items()
        if isinstance(quantity, OfPair)
    }


def _plan_and_rehearse(
    design: Design, settings: StudySettings, questions: Questions, workers: int
) -> tuple[Design, Plan, StudyJob]:
    """Try each learner, and each of the user's functions, before any work starts.

    The design comes back with the norm and the loss in which held-out rows compare the learners.
    """
    users_functions = [name for name, label in optional_labels(questions).items() if label]
    users_functions += questions.statistics
    with guarded():
        plan = make_plan(design, workers)
        if settings.holdout is not None:
            comparable_design = comparable(design, plan)
            if comparable_design is not design:
                design = comparable_design
                plan = make_plan(design, workers)
        job = StudyJob(
            cells=plan.cells,
            quantities=_pair_functions(questions),
            pairs=settings.pairs,
            pilot_fits=settings.pilot,
            search_budget=settings.search,
            statistics=questions.statistics,
        )
        if users_functions:
            rehearse(plan, job, users_functions)
    constants = {"delta": settings.delta, "a": settings.a}
    try_bounds(questions.claims, questions.statistics, plan.cells, settings.trials, constants)
    return design, plan, job
