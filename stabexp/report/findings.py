"""The findings of a study in full, in plain sentences."""

import math
from collections.abc import Iterator

import pandas as pd

from stabexp.analysis import trajectories
from stabexp.analysis.digest import MeanRisks, TableRow, at_largest_n, forecast_error, risks
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Study
from stabexp.data.perturbations import perturbation_from_record
from stabexp.report import digest, display, failure_text, verdict_text, words
from stabexp.report.words import number

_MOST_LEARNERS_ONE_BY_ONE = 3  # more learners than this get one sentence together


def of_study(study: Study) -> list[str]:
    study = display.of_study(study)
    return [
        *failure_text.of_study(study),
        *_distances(study),
        *_optional_quantities(study),
        *_held_out_risks(study),
        *verdict_text.of_study(study),
        *_along_training(study),
        *_forecast(study),
    ]


def _distances(study: Study) -> Iterator[str]:
    distances = at_largest_n(study, "distance")
    if len(distances) > _MOST_LEARNERS_ONE_BY_ONE:
        yield from _range_of_distances(study, distances)
        yield from _range_of_slopes(distances)
        return
    deviations = {row.learner: row for row in at_largest_n(study, "deviation").itertuples()}
    for distance in distances.itertuples():
        yield _distance_of_one_learner(study, distance, deviations.get(distance.learner))


def _distance_of_one_learner(study: Study, distance: TableRow, deviation: TableRow | None) -> str:
    """`distance` and `deviation` are the learner's rows of `at_largest_n`."""
    learner = distance.learner
    perturbation = perturbation_from_record(study.info["learners"][learner])
    trials = words.count(distance.trials, "trial")
    if distance.max == 0:
        return (
            f"At n = {distance.n:,}, no {perturbation._participle} example moved {learner} "
            f"at all in {trials}. That does not show that none can."
        )

    mean = f"{digest.mean_with_units(study, distance)} on average"
    interval = words.interval(distance.mean_low, distance.mean_high)
    if interval:
        mean += f" (95% interval {interval})"
    sentences = [
        f"{learner}: at n = {distance.n:,}, {perturbation._phrase} moves the fit by {mean}, "
        f"in the {words.norm(distance.norm)}; the most in {trials} was {number(distance.max)}."
    ]
    witnesses = study.witnesses
    is_same_setting = (witnesses["learner"] == learner) & (witnesses["n"] == distance.n)
    for reached in witnesses.loc[is_same_setting, "distance"]:
        sentences.append(f"A search for the worst case reached {number(reached)}.")
    if math.isnan(distance.slope):
        sentences.append(f"There is no rate in n: {distance.reason}.")
    else:
        sentences.append(f"This distance {_trend(distance)}.")
        if distance.reason:
            sentences.append(f"That rate is limited: {distance.reason}.")
        if deviation is not None and not math.isnan(deviation.slope):
            sentences.append(f"The spread of the fit over samples {_trend(deviation)}.")
    return " ".join(sentences)


def _trend(rate: TableRow) -> str:
    """How a quantity changes with n, as the predicate of a sentence."""
    slope = f"log-log slope {words.slope(rate.slope)}"
    interval = words.interval(rate.slope_low, rate.slope_high, words.slope)
    if interval:
        slope += f", 95% interval {interval}"
    if rate.slope_high < 0:
        return f"falls by {1 - 2**rate.slope:.0%} each time n doubles ({slope})"
    if rate.slope_low > 0:
        return f"grows by {2**rate.slope - 1:.0%} each time n doubles ({slope})"
    return f"shows no clear change with n ({slope})"


def _extremes(rows: pd.DataFrame, column: str) -> list[TableRow]:
    """The rows with the smallest and the largest value, or the only row."""
    ordered = list(rows.sort_values(column).itertuples())
    return ordered if len(ordered) < 2 else [ordered[0], ordered[-1]]


def _range_of_distances(study: Study, distances: pd.DataFrame) -> Iterator[str]:
    # Distances in two norms do not compare, and the RKHS of each kernel has its own norm.
    entries = [study.info["learners"][name] for name in distances["learner"]]
    comparable = distances.assign(
        norm_description=[entry["norm_description"] for entry in entries],
        change=[perturbation_from_record(entry)._phrase for entry in entries],
    ).groupby(["norm_description", "change"], sort=False)
    for (_, change), rows in comparable:
        means = [
            f"{digest.mean_with_units(study, row)} ({row.learner}, n = {row.n:,})"
            for row in _extremes(rows, "mean")
        ]
        amount = means[0] if len(means) == 1 else f"between {means[0]} and {means[1]}"
        yield (
            f"In the {words.norm(rows['norm'].iloc[0])}, {change} moves the fit by {amount} on "
            "average, at the largest size measured."
        )


def _range_of_slopes(distances: pd.DataFrame) -> Iterator[str]:
    extremes = _extremes(distances.dropna(subset="slope"), "slope")
    if extremes:
        slopes = " to ".join(f"{words.slope(row.slope)} ({row.learner})" for row in extremes)
        verb = "runs from" if len(extremes) > 1 else "is"
        yield (
            f"The log-log slope of this distance against n {verb} "
            f"{slopes}. At −1 it halves each time n doubles."
        )


def _optional_quantities(study: Study) -> Iterator[str]:
    """A sentence on each quantity that is measured only on request."""
    for quantity in measured_quantities(study.info).values():
        if not quantity.optional:
            continue
        rows = at_largest_n(study, quantity.name)
        if rows.empty:
            continue
        if len(rows) > _MOST_LEARNERS_ONE_BY_ONE:
            verb = "lies between"
            named = _extremes(rows, "mean")
        else:
            verb = "is"
            named = list(rows.itertuples())
        is_change_of_outputs = quantity.units == ("outputs",)
        means = []
        for row in named:
            mean = digest.mean_with_units(study, row, is_change_of_outputs)
            means.append(f"{mean} for {row.learner} (n = {row.n:,})")
        yield f"The mean of the {quantity.label} {verb} {words.listing(means)}."


def _held_out_risks(study: Study) -> Iterator[str]:
    """Only for learners on a table, where the plain risk flatters a model that memorises."""
    risks_by_loss: dict[str, list[MeanRisks]] = {}
    for means in risks(study):
        if study.info["learners"][means.learner].get("on_table"):
            risks_by_loss.setdefault(means.loss, []).append(means)
    for loss, same_loss in risks_by_loss.items():
        measured = [means for means in same_loss if not math.isnan(means.held_out.value)]
        measured.sort(key=lambda means: means.held_out.value)
        if measured:
            values = words.listing(
                f"{number(means.held_out.value)} for {means.learner} (n = {means.n:,})"
                for means in measured
            )
            yield f"On rows that were not drawn, the mean loss ({loss}) is {values}."


def _along_training(study: Study) -> Iterator[str]:
    against_bound = trajectories.against_bound(study.trajectories)
    if len(against_bound) and against_bound["ratio"].count():
        exceeded = against_bound["exceeded"].sum()
        snapshots = words.count(against_bound["snapshots"].sum(), "snapshot")
        yield (
            "Along training, the distance exceeds its sure bound at "
            f"{exceeded if exceeded else 'none'} of {snapshots}, and reaches "
            f"{words.ratio(against_bound['ratio'].max())} of it."
        )


def _forecast(study: Study) -> Iterator[str]:
    error = forecast_error(study)
    if error is not None:
        worst = error.worst
        place = "within" if worst.low <= worst.forecast <= worst.high else "outside"
        yield (
            f"{digest.forecast_accuracy(error)} ({worst.learner}, n = {worst.n:,}), {place} the "
            "measurement’s interval."
        )
