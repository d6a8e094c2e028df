"""A faulty `Loss` is refused with the point at which it fails, and an awkward one is accepted."""

import math
import re
from functools import partial

import numpy as np
import pytest
from scipy.special import expit

from stabexp import InputError, Loss


def pseudo_huber(c):
    return (
        lambda r: c**2 * (np.sqrt(1 + (r / c) ** 2) - 1),
        lambda r: r / np.sqrt(1 + (r / c) ** 2),
        lambda r: (1 + (r / c) ** 2) ** -1.5,
    )


def naive_softplus(k):
    return (
        lambda m: np.log(1 + np.exp(-k * m)) / k,
        lambda m: -np.exp(-k * m) / (1 + np.exp(-k * m)),
        lambda m: k * np.exp(-k * m) / (1 + np.exp(-k * m)) ** 2,
    )


def smoothed_ramp(start, width, scale=1.0):
    def inside(r):
        return np.clip(r - start, 0, width)

    return (
        lambda r: scale * (inside(r) ** 2 / (2 * width) + np.maximum(r - start - width, 0)),
        lambda r: scale * inside(r) / width,
        lambda r: scale * ((r > start) & (r < start + width)) / width,
    )


def linex(a):
    return (
        lambda r: (np.exp(a * r) - 1 - a * r) / a**2,
        lambda r: (np.exp(a * r) - 1) / a,
        lambda r: np.exp(a * r),
    )


def overwrites_its_argument(r):
    r *= 2
    return r


VALID = {
    "log cosh": ((lambda r: np.log(np.cosh(r)), np.tanh, lambda r: np.cosh(r) ** -2), 1),
    "exponential": ((lambda m: np.exp(-m), lambda m: -np.exp(-m), lambda m: np.exp(-m)), None),
    "through expit": (
        (lambda m: -np.log(expit(m)), lambda m: expit(m) - 1, lambda m: expit(m) * (1 - expit(m))),
        0.25,
    ),
    "through math": (tuple(map(np.vectorize, (math.cosh, math.sinh, math.cosh))), None),
    "constant curvature": ((np.square, overwrites_its_argument, lambda r: 2), 2),
    "quartic": ((lambda r: r**4, lambda r: 4 * r**3, lambda r: 12 * r**2), None),
    "power 2.1": (
        (
            lambda r: abs(r) ** 2.1,
            lambda r: 2.1 * r * abs(r) ** 0.1,
            lambda r: 2.31 * abs(r) ** 0.1,
        ),
        None,
    ),
    "large offset": ((lambda r: 1e9 + r**2, lambda r: 2 * r, lambda r: 2), 2),
    "expanded square": (
        (lambda r: r * r - 14.2 * r + 50.41, lambda r: 2 * r - 14.2, lambda r: 2),
        2,
    ),
    "flat middle": (
        (
            lambda r: np.maximum(abs(r) - 3, 0) ** 2,
            lambda r: 2 * np.sign(r) * np.maximum(abs(r) - 3, 0),
            lambda r: 2 * (abs(r) > 3),
        ),
        2,
    ),
    **{f"pseudo-Huber {c}": (pseudo_huber(c), 1) for c in (1e-4, 1, 1e3, 1e5)},
    **{f"softplus {k}": (naive_softplus(k), k / 4) for k in (1e-3, 1, 100, 1e4)},
    **{f"linex {a}": (linex(a), None) for a in (1e-3, 1, -20)},
    **{
        f"ramp {start} {width} {scale}": (smoothed_ramp(start, width, scale), scale / width)
        for start, width, scale in [(0.123, 1e-6, 1), (-7, 0.5, 1e-12), (5e4, 300, 1e12), (0, 1, 1)]
    },
}


@pytest.mark.sweep
@pytest.mark.parametrize("of", ["residual", "margin"])
@pytest.mark.parametrize("name", VALID)
def test_awkward_but_valid_losses_are_accepted_and_a_slope_1_percent_off_is_not(name, of):
    (value, slope, curvature), largest = VALID[name]
    Loss(name, value, slope, curvature, of=of, max_curvature=largest)
    with pytest.raises(InputError, match="slope that disagrees"):
        Loss(name, value, lambda t: 0.99 * slope(t), curvature, of=of)
    with pytest.raises(InputError, match="curvature that disagrees"):
        Loss(name, value, slope, lambda t: 0.9 * curvature(t), of=of)
    if largest:
        with pytest.raises(InputError, match="exceeds max_curvature"):
            Loss(name, value, slope, curvature, of=of, max_curvature=0.999 * largest)


def square(**changes):
    parts = {"value": np.square, "slope": lambda r: 2 * r, "curvature": lambda r: 2}
    return parts | changes


def kinked(value, slope, **others):
    return {"value": value, "slope": slope, **others}


def hinge(**others):
    return kinked(lambda m: np.maximum(1 - m, 0), lambda m: -1.0 * (m < 1), **others)


# The arguments, the fault, and the interval in which the quoted point must lie.
FAULTY = [
    (square(slope=lambda r: -2 * r), "slope that disagrees", (-3, 3)),
    (square(slope=lambda r: 2.0002 * r), "slope that disagrees", (-3, 3)),
    (square(slope=lambda r: np.minimum(2 * r, 2e3)), "slope that disagrees", (990, 1100)),
    (square(curvature=lambda r: 2.0 * (r < 50)), "curvature that disagrees", (49, 52)),
    (square(max_curvature=1), "exceeds max_curvature=1", (-3, 3)),
    (square(value=lambda r: r**2 - 0.01), "is negative", (-0.1, 0.1)),
    (
        square(value=lambda r: (r - 0.1234) ** 2 - 1e-6, slope=lambda r: 2 * (r - 0.1234)),
        "is negative",
        (0.1224, 0.1244),
    ),
    (kinked(lambda m: 1 - m, lambda m: -1), "is negative", (1, 3)),
    (square(value=lambda r: np.log1p(r**2)), "is not convex", (-3, 3)),
    (kinked(lambda r: np.minimum(abs(r), 500), np.sign), "is not convex", (-520, 520)),
    (kinked(lambda m: m < 0, lambda m: 0, of="margin"), "is not convex", (-1e-8, 1e-8)),
    (square(value=lambda r: -np.log(r + 5) + r + 9), "is not finite", (-5.1, -5)),
    (kinked(abs, lambda r: r / abs(r)), "is not finite", (0, 0)),
    (square(curvature=None), "is not piecewise linear", (-3, 3)),
    (hinge(), "is not piecewise linear", (0, 1)),
    (
        kinked(lambda r: np.maximum(abs(r) - 0.1, 0), lambda r: np.sign(r) * (abs(r) > 0.1)),
        "is not piecewise linear",
        (-0.1, 0.1),
    ),
    (kinked(abs, lambda r: np.sign(r) + 3 * (r == 0)), "slope that disagrees", (0, 0)),
    (kinked(lambda r: 1, lambda r: 0), "has no kink", (0, 0)),
    (hinge(curvature=lambda m: 0, of="margin"), "the slope jumps", (1, 1)),
    (
        square(value=lambda r: r**2 + abs(r - 0.777), slope=lambda r: 2 * r + np.sign(r - 0.777)),
        "the slope jumps",
        (0.777, 0.777),
    ),
    (square(value=lambda r: np.mean(r**2)), "not elementwise", (-1, 1)),
    (square(slope=lambda r: 2 * r / len(r)), "not elementwise", (-1, 1)),
]


@pytest.mark.parametrize(("arguments", "fault", "interval"), FAULTY)
def test_a_fault_is_named_with_its_place(arguments, fault, interval):
    with pytest.raises(InputError, match=fault) as caught:
        Loss("mine", **arguments)
    point = float(re.search(r"at the (?:residual|margin) ([-+.\de]+)", str(caught.value))[1])
    assert interval[0] <= point <= interval[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (square(value=lambda r: max(r, 0)), "value of the loss 'mine' fails.*np.maximum"),
        (square(slope=lambda u, y: u - y), "slope of the loss 'mine' fails.*It gets one array"),
        (square(slope=lambda r: r[1:]), "one number for each entry"),
        (square(slope=lambda r: None), "is not finite"),
        (square(slope=2), "must be a function"),
        (square(of="score"), "Choose from: residual, margin"),
        (square(max_curvature=-1), "above 0"),
        (hinge(of="margin", max_curvature=1), "Give both"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        Loss("mine", **arguments)


def test_a_forgotten_name():
    with pytest.raises(InputError, match="first argument of Loss is its name"):
        Loss(np.square, partial(np.multiply, 2), lambda r: 2)
