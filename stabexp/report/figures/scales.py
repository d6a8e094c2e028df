"""Scales and ticks that show every value, zeros and negative ones included."""

import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from stabexp._types import Array
from stabexp.report import words


class _Decades(ticker.Locator):
    """Round ticks on a log axis, however narrow or wide its range."""

    def __call__(self) -> Any:
        assert self.axis
        low, high = sorted(self.axis.get_view_interval())
        span = math.log10(high / low)
        if span < 0.8:
            even = ticker.MaxNLocator(5 if span > 0.5 else 6, steps=[1, 2, 5, 10]).tick_values(
                low, high
            )
            return [tick for tick in even if tick > 0]
        factors = (1, 2, 5) if span < 1.8 else (1, 3) if span < 2.8 else (1,)
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        return [f * 10.0**k for k in powers if k % math.ceil(span / 7) == 0 for f in factors]


def scale(ax: Axes, which: str, values: Array, *, signed: bool = False) -> bool:
    """Log if every value is positive, or else symlog. Returns whether it is symlog."""
    axis, set_scale = getattr(ax, f"{which}axis"), getattr(ax, f"set_{which}scale")
    values = values[np.isfinite(values)]
    sizes = np.abs(values[values != 0])
    is_symlog = bool(len(sizes)) and bool(signed or values.min() <= 0)
    if is_symlog:
        top = math.ceil(math.log10(sizes.max()))
        # A value that happens to fall near 0 must not stretch the axis.
        least = max(math.floor(math.log10(sizes.min())), top - 9)
        reach = [
            max(math.log10(v) - least, 0) if v > 0 else 0 for v in (values.max(), -values.min())
        ]
        stride = max(math.ceil(sum(reach) / 7), 1)
        set_scale("symlog", linthresh=10.0**least, linscale=0.9 * stride)
        factors = (1, 3) if sum(reach) < 2 else (1,)
        powers = [f * 10.0**k for k in range(least, top + 1, stride) for f in factors]
        axis.set_major_locator(ticker.FixedLocator(sorted([0, *powers, *(-p for p in powers)])))
        (ax.axhline if which == "y" else ax.axvline)(0, color="0.6", linewidth=0.8, zorder=1)
    elif len(sizes):
        set_scale("log")
        axis.set_major_locator(_Decades())
    else:
        getattr(ax, f"set_{which}lim")(-1, 1)
        axis.set_major_locator(ticker.FixedLocator([0]))
    plain(axis)
    return is_symlog


def plain(axis: Any) -> None:
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: words.number(value, 6)))
    axis.set_minor_locator(ticker.NullLocator())


def linear(axis: Any, bins: int = 5) -> None:
    axis.set_major_locator(ticker.MaxNLocator(bins, steps=[1, 2, 5, 10]))
    plain(axis)


def is_logarithmic(name: str, values: Array) -> bool:
    return bool(values.min() > 0 and (name == "n" or values.max() >= 4 * values.min()))


def along(ax: Axes, name: str, values: Array) -> None:
    """The x axis of a sweep, with ticks at the measured values where they are few and round."""
    values = np.unique(values)
    positive, places = values[values > 0], values
    if is_logarithmic(name, values):
        scale(ax, "x", values)
        places = np.log(values)
    elif len(positive) and positive.max() > 30 * positive.min():
        scale(ax, "x", values)
        return
    else:
        linear(ax.xaxis)
    longest = max(len(words.number(value, 6)) for value in values)
    if len(values) == 1:
        value = values[0]
        ax.set_xlim(*((value / 2, value * 2) if value > 0 else (value - 1, value + 1)))
    elif np.diff(places).min() < 0.032 * (longest + 0.5) * np.ptp(places):
        return
    ax.xaxis.set_major_locator(ticker.FixedLocator(list(values)))
