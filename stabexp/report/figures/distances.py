"""The tail of a `Distances`: the distance that each share of the changes reach."""

import numpy as np
from matplotlib import ticker

from stabexp._types import Array
from stabexp.analysis.results import Distances
from stabexp.report import words
from stabexp.report.figures import scales
from stabexp.report.figures.panel import Drawing, Panel
from stabexp.report.figures.style import VERMILION, Style, measured_style

_MOST_POINTS = 400  # of the curve; with more changes, they are spread evenly over the log axis
_VISIBLE_ERROR = 0.01  # as a share of the distance
_NOISE_STYLE: Style = {"color": VERMILION, "linestyle": (0, (6, 2)), "linewidth": 1.2}


def drawing(found: Distances) -> Drawing:
    """At least one of the distances must be known."""
    return Drawing(lambda panel, _: _draw_tail(panel, found), title="The tail of the distance")


def _draw_tail(panel: Panel, found: Distances) -> None:
    is_known = np.isfinite(found.distance)
    distances = found.distance[is_known]
    count = len(distances)
    ranks = _ranks_to_draw(count)
    shares = ranks / count

    def at_ranks(values: Array) -> Array:
        return np.asarray(np.sort(values)[count - ranks])

    style = measured_style(".") | {"markersize": 3 if count > 1 else 8}
    panel.line(shares, at_ranks(distances), "measured", style)

    # Sorting keeps bounds: if each distance is within its error, the curve is within the band.
    errors, label = _errors(found)
    errors = np.nan_to_num(errors[is_known])
    if (errors > _VISIBLE_ERROR * distances).any():
        low = at_ranks(np.maximum(distances - errors, 0))
        panel.band(shares, low, at_ranks(distances + errors), label)

    if found.noise_floor > 0:
        label = f"noise alone: {words.number(found.noise_floor)}"
        panel.line([0.5 / count, 1], [found.noise_floor] * 2, label, _NOISE_STYLE)
    if not distances.any():
        panel.note("Every distance is 0. That need not mean a stable learner: see the notes.")
    if count < len(is_known):
        panel.note(
            f"{len(is_known) - count:,} of {len(is_known):,} distances are unknown and left out. "
            "They may be the largest."
        )

    scales.set_log_scale(panel.ax, "x", shares)
    if count == 1:
        panel.ax.xaxis.set_major_locator(ticker.FixedLocator([1]))
    panel.ax.set_xlabel(f"share of the changes that reach this distance, out of {count:,}")
    panel.finish_y(f"distance, {words.norm(found.norm)}")


def _ranks_to_draw(count: int) -> Array:
    """Rank 1 is the largest distance. The first and the last rank are always drawn."""
    if count <= _MOST_POINTS:
        return np.arange(1, count + 1)
    return np.unique(np.geomspace(1, count, _MOST_POINTS).round().astype(int))


def _errors(found: Distances) -> tuple[Array, str]:
    """The uncertainty of each distance, and its name in the legend."""
    if found.monte_carlo_error is None:
        return found.error, "± the certified error"
    return found.monte_carlo_error, "± one standard error, from the pool of bags"
