"""A copy of a result for people to read: in the target's own units, and with no rounding noise.

The terminal and the page show this copy. The stored tables keep every digit as it was measured.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis.comparison import UNIT_POWERS
from stabexp.analysis.digest import learner_info
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.quantities import measured_quantities
from stabexp.analysis.results import Distances, Influence, Study

# A number below this share of the size of the fit is shown as 0. The share is a few dozen units in
# the last place, so that a real change of a model with a large offset stays visible.
_ROUNDING = 1e-14

_ENDS = ("low", "high")
_STATISTICS = ["mean", "mean_low", "mean_high", "quantile", "quantile_low", "quantile_high"]
# For each table, its columns and the quantity whose units they have, unless each line names one.
_MEASURED_COLUMNS = {
    "summary": ([*_STATISTICS, "max", "median"], None),
    "forecast": (["mean", "rms", "quantile"], None),
    "pairs": (["distance"], "distance"),
    "witnesses": (["distance"], "distance"),
    "samples": (["risk", "empirical_risk", "held_out_risk", "risk_error"], "gap"),
}


def _zeroed(table: pd.DataFrame, columns: list[str], limit: Array | float) -> pd.DataFrame:
    """The table with 0 for the values of these columns that are at most `limit` in size."""
    cleaned = {name: table[name].mask(table[name].abs() <= limit, 0.0) for name in columns}
    return table.assign(**cleaned)


def target_power(learner: Mapping[str, Any], quantity: Measurand) -> int:
    """The power of the target's unit in which a quantity is measured, or 0 if it has none."""
    if "loss" in quantity.units:
        return UNIT_POWERS.get(learner["loss"], 0)
    is_change_of_predictions = "norm" in quantity.units and learner["norm"] == "predictions"
    if is_change_of_predictions or "outputs" in quantity.units:
        return _degree(quantity)
    return 0


def _degree(quantity: Measurand) -> int:
    return 2 if quantity.name == "squared_distance" else 1


def _rounding_of(learner: Mapping[str, Any], quantity: Measurand) -> float:
    """Up to this value the quantity is rounding noise. Older results did not record the sizes."""
    if quantity.units == ("norm",):
        return float(_ROUNDING * learner.get("fit_size", 0)) ** _degree(quantity)
    power = target_power(learner, quantity)
    return float(_ROUNDING * learner.get("output_size", 0)) ** power if power else 0.0


def of_study(study: Study) -> Study:
    """The checks stay in the units in which the claims were stated."""
    learners = {name: _in_own_units(learner) for name, learner in study.info["learners"].items()}
    return replace(
        study, info={**study.info, "learners": learners}, **_tables(study, converts_units=True)
    )


def for_figures(study: Study) -> Study:
    """Figures keep the stored units, so that bounds and a user's own curves can share them."""
    return replace(study, **_tables(study, converts_units=False))


def _tables(study: Study, *, converts_units: bool) -> dict[str, Any]:
    tables = {"comparison": _comparison(study)}
    for name, (columns, quantity) in _MEASURED_COLUMNS.items():
        table = getattr(study, name)
        limits, factors = _limits_and_factors(study, table, quantity or table["quantity"])
        table = _zeroed(table, columns, limits)
        if converts_units:
            table = table.assign(**{column: factors * table[column] for column in columns})
        tables[name] = table
    return tables


def _limits_and_factors(
    study: Study, table: pd.DataFrame, quantity: pd.Series | str
) -> tuple[Array, Array]:
    """For each line: up to which value it is rounding noise, and its factor to the own units."""
    quantities = measured_quantities(study.info)
    limits = np.zeros(len(table))
    factors = np.ones(len(table))
    keys = table[["learner", "n"]].assign(quantity=quantity)
    for (name, n, quantity_name), lines in keys.groupby(list(keys)).indices.items():
        if quantity_name in quantities:
            learner = study.info["learners"][name]
            limits[lines] = _rounding_of(learner, quantities[quantity_name])
            factors[lines] = _unit(learner, n) ** target_power(learner, quantities[quantity_name])
    return limits, factors


def _unit(learner: Mapping[str, Any], n: int) -> float:
    """What 1 on the scaled target is in its own units. Data that changes with n has several."""
    return float(learner.get("target_units", {}).get(str(n), learner.get("target_unit", 1)))


def _in_own_units(learner: Mapping[str, Any]) -> Mapping[str, Any]:
    unit = learner.get("target_unit", 1)
    if unit == 1:
        return learner
    changes = {"target_unit": 1, "target_units": {}, "was_scaled": True}
    changes |= {"fit_size": 0, "output_size": 0}  # they were in the former units
    if learner["loss"] not in UNIT_POWERS:  # Huber's, for one, cannot be converted
        changes["loss"] = f"{learner['loss']}, of the scaled target"
    return {**learner, **changes}


def _comparison(study: Study) -> pd.DataFrame:
    """This table is stored in the target's own units."""
    table = study.comparison
    learners = [study.info["learners"][name] for name in table["learner"]]
    sizes = [learner.get("output_size", 0) * learner.get("target_unit", 1) for learner in learners]
    limits = _ROUNDING * np.array(sizes)
    powers = table["loss"].map(UNIT_POWERS).to_numpy(dtype=float)
    table = _zeroed(table, ["instability", "instability_low", "instability_high"], limits)
    risks = ["held_out_risk", "held_out_risk_low", "held_out_risk_high"]
    return _zeroed(table, risks, np.where(np.isnan(powers), 0, limits**powers))


def of_distances(found: Distances) -> Distances:
    is_rounding = found.distance <= _ROUNDING * found.fit_size
    return replace(found, distance=np.where(is_rounding, 0.0, found.distance))


def of_influence(result: Influence) -> Influence:
    """Its tables are stored in the target's own units."""
    distance_limit = _ROUNDING * result.info.get("fit_size", 0)
    output_limit = _ROUNDING * result.predictions["prediction"].abs().max()
    distances = ["distance", "replacement_error", "reseed_noise", "reorder_noise"]
    rows = _zeroed(result.rows, distances, distance_limit)
    if learner_info(result).get("held_out_loss") == "squared":
        rows = _zeroed(rows, ["held_out_loss"], output_limit**2)

    predictions = result.predictions
    is_steady = predictions["high"] - predictions["low"] <= output_limit
    limits = {end: predictions[end].mask(is_steady, predictions["prediction"]) for end in _ENDS}
    predictions = _zeroed(
        predictions.assign(**limits), ["prediction", "mape", *_ENDS], output_limit
    )

    terms = result.terms
    term_limits = terms["rounding"].to_numpy()
    coefficients = result.coefficients
    if len(terms):
        all_limits = np.resize(term_limits, len(coefficients))  # each row has a block of the terms
        coefficients = _zeroed(coefficients, ["change"], all_limits)
    flip_limits = result.flips["term"].map(dict(zip(terms["term"], term_limits, strict=True)))
    flip_columns = ["before", "after", "estimate", "std_error", "std_error_before"]

    examples = result.examples
    values = pd.to_numeric(examples["value"], errors="coerce")
    is_zero = examples["role"].eq("prediction") & (values.abs() <= output_limit)
    return replace(
        result,
        rows=rows,
        predictions=predictions,
        terms=_zeroed(terms, ["estimate", "std_error", *_ENDS], term_limits),
        coefficients=coefficients,
        flips=_zeroed(result.flips, flip_columns, flip_limits.to_numpy(dtype=float)),
        examples=examples.assign(value=examples["value"].mask(is_zero, "0")),
        explanations=_zeroed(result.explanations, ["prediction"], output_limit),
    )
