"""The cautions of `measure` about an approximation that does not hold."""

import numpy as np
import pandas as pd

from stabexp.analysis import intervals
from stabexp.analysis.draws import Draws
from stabexp.analysis.forecasts import doubt_in
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.remarks import Remarks

_FAR_OFF = 1.25  # the factor by which a forecast must lie outside the measurement's interval


def on_forecasts(misses: pd.DataFrame, draws_by_size: list[Draws], remarks: Remarks) -> None:
    """Caution if one learner's forecast of the distance or the deviation is far off.

    `misses` is the study's `estimates.forecast_misses`.
    """
    sizes = [draws.cell.n for draws in draws_by_size if draws.has_moved]
    misses = misses[
        (misses["learner"] == draws_by_size[0].cell.name)
        & misses["n"].isin(sizes)
        & (misses["quantity"] != "paired_gap")
    ]
    too_low = misses["low"] / misses["forecast"]
    too_high = misses["forecast"] / misses["high"]
    misses = misses.assign(factor=np.fmax(too_low, too_high))
    far_off = misses[misses["factor"] > _FAR_OFF]
    if far_off.empty:
        return
    worst = next(far_off.sort_values("factor", ascending=False).itertuples())
    far_sizes = ", ".join(str(n) for n in far_off["n"].unique())
    statistic = "mean" if worst.statistic == "mean" else "root mean square"
    text = (
        f"The forecast is far off at n={far_sizes}, so rely on the measurement: at n={worst.n} it "
        f"gives a {statistic} {worst.quantity} of {worst.forecast:.3g}, against a measured "
        f"{worst.measured:.3g}."
    )
    doubt = doubt_in(worst.reason)
    remarks.caution(f"{text} There {doubt}." if doubt else text)


def on_heavy_tails(
    draws_by_size: list[Draws], quantities: list[Measurand], remarks: Remarks
) -> None:
    """Caution if a few trials carry the mean of some quantity. The first such one is quoted."""
    moving = [draws for draws in draws_by_size if draws.has_moved]  # the rest is rounding
    heavy = []
    for quantity in quantities:
        for draws in moving:
            values = quantity.values(draws)
            carriers = intervals.few_carriers(intervals.trial_means(values), quantity.skew_allowed)
            if carriers is not None:
                heavy.append((quantity.name, draws.cell.n, values, carriers))
    if not heavy:
        return
    names = ", ".join(dict.fromkeys(name for name, *_ in heavy))
    sizes = ", ".join(str(n) for n in sorted({n for _, n, *_ in heavy}))
    name, n, values, carriers = heavy[0]
    remarks.caution(
        f"A few draws carry the mean of {names} (n={sizes}): at n={n}, {carriers.largest:,} of "
        f"{carriers.trials:,} trials give {carriers.share:.0%} of the total {name}, whose median "
        f"is {np.nanmedian(values):.3g}. Another run may give a very different mean, outside this "
        "interval and with another slope. Read the median and the quantile in summary, and raise "
        "trials or pairs. If the mean never settles, it may be infinite."
    )
