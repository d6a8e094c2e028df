"""The columns of every stored table, with their types: i(nteger), f(loat), t(ext) or b(oolean)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

Rows = dict[str, list[dict[str, Any]]]  # for each table, what `study_table` takes
_CELL = "learner:t n:i"
STUDY_TABLES = {
    "parameters": f"{_CELL} name:t value:f text:t",
    "pairs": f"{_CELL} trial:i pair:i row:i distance:f distance_error:f loss_change:f paired_gap:f "
    "n_iter:f norm:t",
    "samples": f"{_CELL} trial:i deviation:f risk:f empirical_risk:f risk_error:f "
    "deviation_error:f view_x:f view_y:f n_iter:f norm:t",
    "summary": f"{_CELL} quantity:t mean:f mean_low:f mean_high:f quantile:f quantile_low:f "
    "quantile_high:f max:f trials:i norm:t",
    "rates": "learner:t quantity:t slope:f slope_low:f slope_high:f reason:t norm:t",
    "checks": f"{_CELL} statement:t version:t kind:t quantity:t bound:f measured:f ratio:f "
    "p_value:f p_adjusted:f verdict:t reason:t bound_max:f exceeded:f allowed:f norm:t",
    "efron_stein": f"{_CELL} ratio:f ratio_low:f ratio_high:f norm:t",
    "witnesses": f"{_CELL} distance:f distance_error:f norm:t",
    "failures": f"{_CELL} phase:t trial:i pair:i message:t",
    "forecast": f"{_CELL} quantity:t mean:f rms:f quantile:f reason:t",
    "ellipsoids": f"{_CELL} held:f complexity:f view_x:f view_y:f shape_xx:f shape_xy:f shape_yy:f",
    "slack": f"{_CELL} statement:t step:t factor:f",
    "bound_terms": f"{_CELL} statement:t stability:f sampling:f mean:f spread:f",
    "parts": f"{_CELL} trial:i pair:i part:t distance:f norm:t",
    "trajectories": f"{_CELL} trial:i pair:i step:i distance:f bound:f epochs:f first_visit:f "
    "held_out_risk:f empirical_risk:f norm:t",
    "comparison": f"{_CELL} held_out_risk:f held_out_risk_low:f held_out_risk_high:f loss:t "
    "instability:f instability_low:f instability_high:f outputs:t label_change:f "
    "label_change_low:f label_change_high:f distance:f norm:t",
}
INFLUENCE_TABLES = {  # those that joined the format later
    "terms": "output:t term:t estimate:f std_error:f",
    "examples": "position:i role:t column:t value:t",
    "instability": "plot:t resample:i x:f y:f",
    "flips": "term:t before:f after:f count:f searched:i row:t",
}
# These joined the format later, so a stored folder may lack them.
LATER_COLUMNS = {
    "samples": "held_out_risk:f",
    "checks": "inconclusive:b test:t risk_bound:f risk_at_zero:f",
    "rows": "replacement_error:f held_out_loss:f",
    "predictions": "mape:f",
}
STUDY_TABLES = {name: f"{own} {LATER_COLUMNS.get(name, '')}" for name, own in STUDY_TABLES.items()}
TYPES: dict[str, Any] = {"i": np.int64, "f": np.float64, "t": object, "b": bool}


def columns_of(name: str) -> dict[str, str]:
    return dict(entry.split(":") for entry in (STUDY_TABLES | INFLUENCE_TABLES)[name].split())


def _is_column(value: Any) -> bool:
    return isinstance(value, list) or getattr(value, "ndim", 0) > 0


def study_table(name: str, parts: Sequence[Mapping[str, Any]]) -> Any:
    """Each part is one row, or columns of equal length with scalars repeated along them."""
    counts = [max((len(v) for v in p.values() if _is_column(v)), default=1) for p in parts]
    columns = {}
    kinds = columns_of(name)
    # Further columns are quantities. The learner and the norm are given for every table.
    kinds |= {c: "f" for part in parts for c in part if c not in (*kinds, "learner", "norm")}
    for column, kind in kinds.items():
        values = np.empty(sum(counts), dtype=TYPES[kind])
        start, blank = 0, "" if kind == "t" else np.nan
        for part, count in zip(parts, counts, strict=True):
            values[start : start + count] = part.get(column, blank)
            start += count
        columns[column] = values
    return pd.DataFrame(columns, copy=False)


def long_table(axes: Mapping[str, Any], **values: Any) -> Any:
    """One line for each combination of the labels on the `axes`."""
    levels = [v if isinstance(v, np.ndarray) else np.array(v, dtype=object) for v in axes.values()]
    grid = np.indices([len(level) for level in levels]).reshape(len(levels), -1)
    keys = {name: level[at] for name, level, at in zip(axes, levels, grid, strict=True)}
    return pd.DataFrame(keys | {name: value.ravel() for name, value in values.items()})
