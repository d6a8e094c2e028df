"""Scales and ticks that show every value, zeros and negative ones included."""

import math
from typing import Literal

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from stabexp._types import Array
from stabexp.report import words

_ROUND_STEPS = [1, 2, 5, 10]
_TICK_DIGITS = 6
_MAX_TICKED_DECADES = 7  # a wider axis has ticks only at every second or third power of ten
_MAX_SYMLOG_DECADES = 9  # on each side of 0
_CHARACTER_WIDTH = 0.032  # in a tick label, as a share of the length of the x axis


class _RoundLogLocator(ticker.Locator):
    """Round ticks on a log axis, however narrow or wide its range."""

    def __call__(self) -> list[float]:
        assert self.axis
        low, high = sorted(self.axis.get_view_interval())
        decades = math.log10(high / low)
        if decades < 0.8:
            evenly_spaced = ticker.MaxNLocator(5 if decades > 0.5 else 6, steps=_ROUND_STEPS)
            return [tick for tick in evenly_spaced.tick_values(low, high) if tick > 0]

        if decades < 1.8:
            multiples = [1, 2, 5]
        elif decades < 2.8:
            multiples = [1, 3]
        else:
            multiples = [1]
        stride = math.ceil(decades / _MAX_TICKED_DECADES)
        ticks = []
        for exponent in range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1):
            if exponent % stride == 0:
                ticks += [multiple * 10.0**exponent for multiple in multiples]
        return ticks


def set_log_scale(
    ax: Axes, direction: Literal["x", "y"], values: Array, *, signed: bool = False
) -> bool:
    """Give an axis a logarithmic scale that shows all `values`, and return whether it is symlog.

    The scale is symlog, which is linear around 0, if a value is not positive or the quantity is
    `signed`. If no value differs from 0, the axis stays linear and has a single tick.
    """
    axis = ax.xaxis if direction == "x" else ax.yaxis
    values = values[np.isfinite(values)]
    is_symlog = False
    if not values.any():
        set_limits = ax.set_xlim if direction == "x" else ax.set_ylim
        set_limits(-1, 1)
        axis.set_major_locator(ticker.FixedLocator([0]))
    elif signed or values.min() <= 0:
        _set_symlog_scale(ax, direction, values)
        is_symlog = True
    else:
        set_scale = ax.set_xscale if direction == "x" else ax.set_yscale
        set_scale("log")
        axis.set_major_locator(_RoundLogLocator())
    _format_ticks(axis)
    return is_symlog


def _set_symlog_scale(ax: Axes, direction: Literal["x", "y"], values: Array) -> None:
    """The `values` are finite, and at least one is not 0."""
    magnitudes = np.abs(values[values != 0])
    top_exponent = math.ceil(math.log10(magnitudes.max()))
    bottom_exponent = math.floor(math.log10(magnitudes.min()))
    # A value that happens to fall near 0 must not stretch the axis.
    bottom_exponent = max(bottom_exponent, top_exponent - _MAX_SYMLOG_DECADES)

    decades = 0.0  # on the positive and the negative side together
    for extreme in (values.max(), -values.min()):
        if extreme > 0:
            decades += max(math.log10(extreme) - bottom_exponent, 0)
    stride = max(math.ceil(decades / _MAX_TICKED_DECADES), 1)
    multiples = [1, 3] if decades < 2 else [1]
    ticks = [0.0]
    for exponent in range(bottom_exponent, top_exponent + 1, stride):
        for multiple in multiples:
            tick = multiple * 10.0**exponent
            ticks += [-tick, tick]

    axis = ax.xaxis if direction == "x" else ax.yaxis
    set_scale = ax.set_xscale if direction == "x" else ax.set_yscale
    draw_zero_line = ax.axvline if direction == "x" else ax.axhline
    set_scale("symlog", linthresh=10.0**bottom_exponent, linscale=0.9 * stride)
    axis.set_major_locator(ticker.FixedLocator(sorted(ticks)))
    draw_zero_line(0, color="0.6", linewidth=0.8, zorder=1)


def set_linear_ticks(*axes: Axis, max_intervals: int = 5) -> None:
    for axis in axes:
        axis.set_major_locator(ticker.MaxNLocator(max_intervals, steps=_ROUND_STEPS))
        _format_ticks(axis)


def _format_ticks(axis: Axis) -> None:
    """Write numbers as the pages do, and show no minor ticks."""
    formatter = ticker.FuncFormatter(lambda value, _: words.number(value, _TICK_DIGITS))
    axis.set_major_formatter(formatter)
    axis.set_minor_locator(ticker.NullLocator())


def suits_log_scale(parameter: str, values: Array) -> bool:
    """Sample sizes always do, and other positive values do if they span a factor of 4."""
    return bool(values.min() > 0 and (parameter == "n" or values.max() >= 4 * values.min()))


def set_sweep_axis(ax: Axes, parameter: str, values: Array) -> None:
    """Scale the x axis for a parameter, with ticks at its `values` if their labels have room."""
    values = np.unique(values)
    positive = values[values > 0]
    if suits_log_scale(parameter, values):
        set_log_scale(ax, "x", values)
        positions = np.log(values)
    elif len(positive) and positive.max() > 30 * positive.min():
        set_log_scale(ax, "x", values)  # a wide range that includes 0: symlog, with its own ticks
        return
    else:
        set_linear_ticks(ax.xaxis)
        positions = values

    if len(values) == 1:
        value = values[0]
        if value > 0:
            ax.set_xlim(value / 2, value * 2)
        else:
            ax.set_xlim(value - 1, value + 1)
    elif _labels_would_overlap(values, positions):
        return
    ax.xaxis.set_major_locator(ticker.FixedLocator(list(values)))


def _labels_would_overlap(values: Array, positions: Array) -> bool:
    longest_label = max(len(words.number(value, _TICK_DIGITS)) for value in values)
    room_needed = _CHARACTER_WIDTH * (longest_label + 0.5) * np.ptp(positions)
    return bool(np.diff(positions).min() < room_needed)
