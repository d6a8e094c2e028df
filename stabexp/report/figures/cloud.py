"""The fits of one size, projected on a plane through their mean, inside the ball of Lemma 1."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from stabexp._types import Array
from stabexp.analysis.sweeps import Curve
from stabexp.report import words
from stabexp.report.figures import scales
from stabexp.report.figures.labels import bound_label, units_label
from stabexp.report.figures.panel import Panel
from stabexp.report.figures.style import INK, RED, Style, bound_style, forecast_style
from stabexp.report.figures.tail import tail_checks
from stabexp.theory.statements import LEMMA_1

_ANGLES = np.linspace(0, 2 * np.pi, 181)
_FIT_STYLE: Style = {
    "color": INK,
    "linestyle": "",
    "marker": "o",
    "markersize": 2.5,
    "alpha": 0.5,
    "markeredgewidth": 0,
}

# A cloud this many times smaller than the view would shrink to a dot, and so gets an inset.
_INSET_RATIO = 4
# The right limit of the x axis then grows by this factor, to make room for the inset.
_X_LIMIT_WITH_INSET = 2.4


def projected_fits(curve: Curve) -> pd.DataFrame:
    """The rows of `samples` that have a place in the plane."""
    return curve.table("samples").dropna(subset=["view_x", "view_y"])


def draw_cloud(panel: Panel, curves: Sequence[Curve]) -> None:
    """Each curve has a single point, as `choice` keeps only the largest n."""
    ax = panel.ax
    earlier_line_count = len(ax.lines)  # a user's axes may already hold lines
    cloud_radius = 0.0  # covers the fits, the measured radius and the ellipsoids
    view_radius = 0.0  # covers the balls of Lemma 1 too
    for curve in panel.iterate(curves, "deviation"):
        fits_radius = _draw_fits(panel, curve)
        ellipsoid_radius = _draw_ellipsoids(panel, curve, is_only_curve=len(curves) == 1)
        ball_radii = _draw_balls(panel, curve)
        cloud_radius = max(cloud_radius, fits_radius, ellipsoid_radius)
        view_radius = max(view_radius, cloud_radius, *ball_radii)

    limit = 1.08 * view_radius if view_radius else 1.08
    needs_inset = 0 < _INSET_RATIO * cloud_radius < view_radius
    right_limit = limit * _X_LIMIT_WITH_INSET if needs_inset else limit
    ax.set(xlim=(-limit, right_limit), ylim=(-limit, limit), aspect="equal")
    if needs_inset:
        _add_inset(ax, list(ax.lines)[earlier_line_count:], 1.1 * cloud_radius, limit)

    # The ticks, the spine and the label of the x axis stay under the ball, away from the inset.
    scales.set_linear_ticks(ax.xaxis, ax.yaxis, max_intervals=4)
    ax.set_xticks([tick for tick in ax.get_yticks() if abs(tick) <= limit])
    ax.spines["bottom"].set_bounds(-limit, limit)
    ball_centre = 1 / (1 + _X_LIMIT_WITH_INSET) if needs_inset else 0.5
    ax.set_xlabel(r"$h_S - \mathrm{E}\,h_S$, first direction", x=ball_centre)
    ax.set_ylabel(f"second direction\n{units_label(curves, 'deviation')}")
    ax.grid(False)


def _draw_circle(panel: Panel, radius: float, label: str, style: Style) -> None:
    panel.line(radius * np.cos(_ANGLES), radius * np.sin(_ANGLES), label, style)


def _draw_fits(panel: Panel, curve: Curve) -> float:
    """Draw the fits and the 1 − δ quantile of their deviation. Return a radius that covers both."""
    fits = projected_fits(curve)
    panel.line(fits["view_x"], fits["view_y"], "one fit, projected", _FIT_STYLE)

    measured_radius = curve.values_by_point(curve.summary("deviation"), "quantile")[0]
    share = words.percent(1 - curve.parameter("delta")[0])
    label = f"measured radius: holds {share} of fits"
    _draw_circle(panel, measured_radius, label, {"color": INK, "linewidth": 0.8})

    farthest_fit = np.hypot(fits["view_x"], fits["view_y"]).max()
    return float(np.nanmax([measured_radius, farthest_fit]))


def _draw_ellipsoids(panel: Panel, curve: Curve, *, is_only_curve: bool) -> float:
    """Draw the forecast ellipsoid, if there is one. Return a radius that covers it."""
    radius = 0.0
    style = forecast_style(_ANGLES) | {"linewidth": 4, "alpha": 0.7}
    for row in curve.table("ellipsoids").itertuples():
        centre = np.array([row.view_x, row.view_y])
        shape = np.array([[row.shape_xx, row.shape_xy], [row.shape_xy, row.shape_yy]])
        x, y = _ellipse_outline(centre, shape)
        panel.line(x, y, "forecast ellipsoid, projected", style, is_annotation=True)
        radius = max(radius, np.hypot(x, y).max())

        holds = f"holds {row.held:.0%} of fits"
        complexity = words.number(row.complexity)
        if is_only_curve:
            ax = panel.ax
            text = f"{holds}\ncomplexity {complexity}"
            ax.text(0.99, 0.01, text, transform=ax.transAxes, ha="right", va="bottom", fontsize=7.5)
        else:
            panel.note(f"{curve.label}: the ellipsoid {holds}; its complexity is {complexity}")
    return radius


def _ellipse_outline(centre: Array, shape: Array) -> Array:
    """The points z with (z − centre)ᵀ shape⁻¹ (z − centre) = 1, as an array of shape (2, angles).

    They are the unit circle, stretched along the eigenvectors of the 2 × 2 matrix `shape`.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(shape)
    semi_axes = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    unit_circle = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])
    outline: Array = semi_axes @ unit_circle + centre[:, np.newaxis]
    return outline


def _draw_balls(panel: Panel, curve: Curve) -> list[float]:
    """Draw each version of Lemma 1's ball and cross out the fits beyond it. Return the radii."""
    checks = tail_checks(curve, LEMMA_1.quantity)
    checks = checks[checks["statement"] == LEMMA_1.id]
    if checks.empty:
        return []
    for check in checks.itertuples():
        label = bound_label(LEMMA_1.id, check.version)
        _draw_circle(panel, check.bound, label, bound_style(check.version))

    fits = projected_fits(curve)
    outside = fits[fits["deviation"] > checks["bound"].min()]
    label = "outside the smallest of these balls, in the full space"
    style = {"color": RED, "linestyle": "", "marker": "x", "markersize": 4, "zorder": 3}
    panel.line(outside["view_x"], outside["view_y"], label, style, is_annotation=True)
    return list(checks["bound"])


def _add_inset(ax: Axes, lines: list[Line2D], inset_limit: float, main_limit: float) -> None:
    """Show `lines` again beside the ball, enlarged so that the inset spans ±`inset_limit`."""
    side = 1.3 * main_limit
    inset = ax.inset_axes((1.07 * main_limit, -side / 2, side, side), transform=ax.transData)
    for line in lines:
        (copy,) = inset.plot(*line.get_data())
        copy.update_from(line)
        copy.set(transform=inset.transData, clip_box=inset.bbox)
        copy.set_clip_path(inset.patch)
    limits = (-inset_limit, inset_limit)
    inset.set(xlim=limits, ylim=limits, xticks=[], yticks=[])
    magnification = side / 2 / inset_limit
    inset.set_title(f"enlarged {words.number(magnification, 2)}×", fontsize=8, pad=3)
    inset.spines[:].set_color("0.6")
