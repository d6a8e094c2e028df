"""The page's tables of what a study measured, and of how any result was made."""

from collections.abc import Mapping
from typing import Any

from stabexp.analysis import estimates, intervals
from stabexp.analysis.digest import largest_n_only
from stabexp.analysis.forecasts import UNRELIABLE, doubt_in
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Result, Study
from stabexp.analysis.slack import STEPS
from stabexp.report import shared_tables, words
from stabexp.report.digest import TYPESET
from stabexp.report.shared_tables import INTERVAL
from stabexp.report.text_table import MOST_ROWS, TextTable, of_texts
from stabexp.report.words import DASH, number

# What each constant is and where it comes from. The page puts the symbol before each text.
_CONSTANTS = {
    "B": "bounds ‖x‖. The data declares it, for the distribution and not the drawn sample; a "
    "kernel or an intercept changes it.",
    "Y": "bounds |y|. The data declares it; it is 1 for classes.",
    "R": "bounds ‖h‖. It follows from the learner’s settings, B and Y, or the learner states it.",
    "L": "is the Lipschitz constant of the loss on the ball of radius R.",
    "M": "is the largest loss on that ball.",
    "alpha": "is the corrected or stated bound on the distance, where one number holds for all "
    "positions.",
    "delta": "is the chosen failure probability. Corollary 1 and Theorems 2 to 4 fail with 2δ.",
    "a": "is the chosen constant of the deformed gap.",
}


def measurements(study: Study, quantity: str) -> TextTable:
    table = shared_tables.measurements(study, [quantity], TYPESET).drop(columns="quantity")
    table["norm"] = [words.norm(name).removesuffix(" norm") for name in table["norm"]]
    return of_texts(table, left_aligned=["learner", "norm"])


def comparison(study: Study) -> TextTable:
    return of_texts(shared_tables.comparison(study, TYPESET), left_aligned=["learner", "loss"])


def risks(study: Study) -> TextTable:
    return of_texts(shared_tables.risks(study, TYPESET), left_aligned=["learner", "loss"])


def forecasts(study: Study) -> TextTable:
    """Each forecast beside its measurement."""
    misses = estimates.forecast_misses(study)
    quantities = measured_quantities(study.info)
    rows = [
        [
            miss.learner,
            f"{miss.statistic} {quantities[miss.quantity].label}",
            f"{miss.n:,}",
            number(miss.forecast) + (" (unreliable)" if doubt_in(miss.reason) else ""),
            number(miss.measured),
            words.interval(miss.low, miss.high, missing=DASH),
            words.signed_percent(miss.miss),
        ]
        for miss in misses.head(MOST_ROWS).itertuples()
    ]
    numeric = ["n", "forecast", "measured", INTERVAL, "off by"]
    return TextTable(
        ["learner", "quantity", *numeric],
        rows,
        numeric,
        total_rows=len(misses),
        source="forecast.csv",
        is_cut=len(misses) > len(rows),
    )


def missing_forecasts(study: Study) -> list[str]:
    """A sentence for each reason that some forecast is missing or unreliable."""
    missing = study.forecast[study.forecast[["mean", "rms"]].isna().all(axis=1)]
    quantities = measured_quantities(study.info)
    sentences = []
    for reason, rows in missing.groupby("reason", sort=False):
        labels = [quantities[name].label for name in rows["quantity"].unique()]
        learners = words.listing(rows["learner"].unique())
        sentences.append(f"None for the {words.listing(labels, most=5)} of {learners}: {reason}.")
    unreliable = study.forecast[study.forecast["reason"].str.startswith(UNRELIABLE)]
    for learner, rows in unreliable.groupby("learner", sort=False):
        sizes = words.listing(f"{n:,}" for n in rows["n"].unique())
        first = next(rows.itertuples())
        sentences.append(
            f"Some forecasts for {learner} are unreliable at n = {sizes}. "
            f"At n = {first.n:,}, {doubt_in(first.reason)}."
        )
    return sentences


def slack(study: Study) -> TextTable:
    """The factors between Lemma 1 and the measurement, at each learner's largest size."""
    rows = []
    for (learner, n), steps in largest_n_only(study.slack).groupby(["learner", "n"], sort=False):
        factors = steps["factor"]
        rows.append([learner, f"{n:,}", *map(number, factors), number(factors.prod())])
    numeric = ["n", *STEPS, "product"]
    return TextTable(["learner", *numeric], rows, numeric)


def parts(study: Study) -> TextTable:
    """The mean distance within each part of the norm, at each learner's largest size."""
    rows = []
    by_part = largest_n_only(study.parts).groupby(["learner", "n", "part"], sort=False)
    for (learner, n, part), pairs in by_part:
        trial_means = pairs.groupby("trial")["distance"].mean().to_numpy()
        mean = intervals.mean_interval(trial_means).at_least(0)
        interval = words.interval(mean.low, mean.high, missing=DASH)
        rows.append([learner, part, f"{n:,}", number(mean.value), interval])
    numeric = ["n", "mean", INTERVAL]
    return TextTable(["learner", "part", *numeric], rows, numeric)


def constants(study: Study) -> tuple[TextTable, dict[str, str]]:
    """Each learner's constants, from its smallest size to its largest, and their meanings."""
    known = study.parameters.dropna(subset="value")
    names = [name for name in _CONSTANTS if (known["name"] == name).any()]
    ends = known.groupby(["learner", "name"])["value"].agg(["first", "last"]).to_dict("index")

    def cell(learner: str, name: str) -> str:
        if (learner, name) not in ends:
            return DASH
        return words.value_range(map(number, ends[learner, name].values()))

    rows = []
    for learner in study.info["learners"]:
        rows.append([learner, *(cell(learner, name) for name in names)])
    meanings = {words.symbol(name): _CONSTANTS[name] for name in names}
    symbols = list(meanings)
    return TextTable(["learner", *symbols], rows, symbols), meanings


def learners(result: Result) -> TextTable:
    """What the result records of every one of its learners."""
    entries = result.info["learners"]
    headings = {
        "estimator": "estimator",
        "data": "data",
        "loss": "loss",
        "norm_description": "norm",
    }
    keys = [key for key in headings if all(key in entry for entry in entries.values())]
    rows = []
    for name, entry in entries.items():
        rows.append([name, *(entry[key] for key in keys)])
    return TextTable(["learner", *(headings[key] for key in keys)], rows)


def settings(result: Result) -> TextTable:
    """One line for each run that went into the result. A combined study has several."""
    columns = ["settings", "data", "data fingerprint"]
    runs = result.info.get("parts")
    if not runs:
        return TextTable(columns, [_describe_run(result.info)])
    rows = [[label, *_describe_run(run)] for label, run in runs.items()]
    return TextTable(["part", *columns], rows)


def _describe_run(run: Mapping[str, Any]) -> list[str]:
    arguments = [*run["settings"].items(), ("rng", run["seed"])]
    call = ", ".join(f"{name}={value!r}" for name, value in arguments if value is not None)
    if not run["data"]:
        return [call, DASH, DASH]
    return [call, run["data"]["name"], run["data"]["fingerprint"]]
