"""`measure`: stability across sample sizes, against the theory."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from stabexp._types import Array
from stabexp.adapters import intake
from stabexp.analysis.checks import rehearse
from stabexp.analysis.claims import Claim, assertion_of
from stabexp.analysis.quantities import QUANTITIES, OfPair
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Study
from stabexp.analysis.study import analyse
from stabexp.data.perturbations import Replace
from stabexp.data.synthetic import SyntheticClassification, SyntheticRegression
from stabexp.engine.plan import check_memory, make_plan
from stabexp.engine.seeds import root_seed
from stabexp.engine.source import Source
from stabexp.engine.study import run_study
from stabexp.engine.trials import StudyJob
from stabexp.errors import InputError, check_count, check_number
from stabexp.execution.guard import guarded
from stabexp.execution.runner import Runner, worker_count
from stabexp.norms.choice import check_norm
from stabexp.report import catalogue, store
from stabexp.theory.claims import Assertion
from stabexp.theory.statements import STATEMENTS
from stabexp.workflows.output import Output, describe_run, warn

SIZES = (100, 200, 400, 800, 1600)


def measure(
    learners: Any,
    data: Any = None,
    *,
    sizes: Iterable[int] | None = None,
    trials: int = 200,
    pairs: int = 1,
    norm: str | float = "auto",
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
) -> Study:
    """Measure how far one replaced example moves each learner, and check every claim.

    learners: an estimator, a function from n to one, or a dict of names to either.
    data: anything with `sample(n, rng)`; synthetic data by default.
    sizes, trials, pairs: the sample sizes, the samples at each, and the neighbours of each sample.
    norm: "auto", a number q for ℓq on the coefficients, "rkhs" or "predictions".
    delta, a: the δ of the probability bounds, and the a of the deformed gap.
    loss: the loss of the gaps, by name or as a function of (y_true, y_predicted).
    pilot: how many separate fits estimate E h_S; 100 by default, and 20 in an RKHS.
    search: if above 0, the budget of a worst-case search at each size.
    out: a folder for the result. An interrupted run resumes from it.
    figures, command: as in `save`.
    """
    sizes = _sizes(sizes)
    chosen = {
        "sizes": sizes,
        "trials": check_count("trials", trials),
        "pairs": check_count("pairs", pairs),
        "norm": str(check_norm(norm)),
        "delta": check_number("delta", delta, 0, 1),
        "a": check_number("a", a, 1),
        "pilot": None if pilot is None else check_count("pilot", pilot, 3),
        "search": check_count("search", search, 0),
    }
    asserted, seed, workers = _claims(claims), root_seed(rng), worker_count(n_jobs)
    estimators = intake.at_sizes(learners, sizes)
    data = _default_data(estimators) if data is None else data
    source = Source(data, seed)
    info = describe_run(data, seed, chosen) | store.presentation(
        figures=figures, command=command, own_figures=[catalogue.of_claim(c.name) for c in asserted]
    )
    output = Output(out, overwrite, chosen, seed, info["data"], estimators, loss)
    check_memory(estimators, source, trials, pairs, workers)
    with guarded():
        plan = make_plan(estimators, source, check_norm(norm), loss)
    rehearse(asserted, plan.cells, trials, {"delta": delta, "a": a})
    remarks = Remarks(getattr(data, "notes", ()))

    def compute(runner: Runner) -> Study:
        of_pairs = {name: q.compute for name, q in QUANTITIES.items() if isinstance(q, OfPair)}
        job = StudyJob(plan.cells, Replace(), of_pairs, pairs, pilot, search)
        records = run_study(plan, job, runner, trials)
        with guarded():
            return analyse(plan, records, asserted, info, remarks)

    study = output.produce(compute, n_jobs, progress)
    warn(remarks)
    return study


def _sizes(sizes: Any) -> list[int]:
    listed = SIZES if sizes is None else list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if not listed:
        raise InputError("sizes is empty. Give at least one sample size.")
    return sorted({check_count("Each size", n, 2) for n in listed})


def _claims(claims: Any) -> list[Assertion]:
    listed = list(claims) if isinstance(claims, Iterable) else [claims]
    if not all(isinstance(claim, Claim) for claim in listed):
        raise InputError("claims must be a list of stabexp.Claim.")
    if len({(claim.name, claim.kind) for claim in listed}) < len(listed):
        raise InputError("Two claims have the same name and kind. Rename one.")
    for claim in listed:
        if claim.name in STATEMENTS or claim.name == "efron_stein":
            raise InputError(f"{claim.name!r} names a built-in statement. Rename your claim.")
    return [assertion_of(claim) for claim in listed]


def _default_data(estimators: dict[str, dict[int, Any]]) -> Any:
    roles = {intake.declared_role(e) for by_size in estimators.values() for e in by_size.values()}
    return SyntheticClassification() if "classifier" in roles else SyntheticRegression()
