"""The rate at which a quantity's mean changes with n."""

import numpy as np

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.checks import unmeasurable
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.tables import Row
from stabexp.engine.plan import Cell
from stabexp.errors import Unsupported


def rate_row(
    quantity: Measurand, summary: list[Row], cells: list[Cell], failed_fits: list[Row]
) -> Row:
    """One learner's row of `rates`. Its `reason` says why there is no slope, or what one omits."""
    rows = [row for row in summary if row["quantity"] == quantity.name]
    slope = _log_log_slope(quantity, rows, cells)
    if isinstance(slope, Unsupported):
        return {"quantity": quantity.name, "reason": slope.reason}
    reason = ""
    if failed_fits:
        reason = (
            f"it describes only the fits that worked, at n = {rows[0]['n']:,} to {rows[-1]['n']:,}"
        )
    return {"quantity": quantity.name, "reason": reason, **slope.columns("slope")}


def _log_log_slope(
    quantity: Measurand, rows: list[Row], cells: list[Cell]
) -> intervals.Interval | Unsupported:
    if not rows:
        obstacle = unmeasurable(quantity, cells[0])
        return obstacle if obstacle else Unsupported("it cannot be measured in this norm")
    if len(rows) < 2 and len(cells) > 1:
        return Unsupported("a rate needs two sizes that work")
    if len(rows) < 2:
        return Unsupported("a rate needs two sizes")

    def column(name: str) -> Array:
        return np.array([row[name] for row in rows])

    lows = column("mean_low")
    highs = column("mean_high")
    turn = intervals.turn(lows, highs)
    if turn:
        return Unsupported(f"the mean {turn}")
    if not (lows > 0).all():
        return Unsupported("not every mean is clearly positive")
    return intervals.slope_interval(column("n"), column("mean"), lows, highs)
