"""What a search for a flip is after: another sign, another significance, or both."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy import special

from stabexp._types import Array

GOALS = ("sign", "significance", "opposite")

Numbers = TypeVar("Numbers", float, Array)


class Reading(NamedTuple):
    """A coefficient in one fit. NaN stands for a value that the fit does not give."""

    estimate: float = math.nan
    std_error: float = math.nan


def critical_value(level: float) -> float:
    """A coefficient is significant, in a two-sided test, beyond this many standard errors."""
    return float(-special.ndtri(level / 2))


def is_significant(reading: Reading, level: float) -> bool:
    return abs(reading.estimate) > critical_value(level) * reading.std_error


@dataclass(frozen=True)
class Target:
    """A goal is reached once `direction`·estimate + `errors`·std_error is below 0."""

    direction: float  # 1 to lower the estimate, or −1 to raise it
    errors: float

    @classmethod
    def of(cls, goal: str, level: float, start: Reading) -> Self:
        sign = math.copysign(1, start.estimate)
        critical = critical_value(level)
        if goal == "sign":
            return cls(sign, 0)
        if goal == "opposite":
            return cls(sign, critical)
        if is_significant(start, level):
            return cls(sign, -critical)
        return cls(-sign, critical)

    @property
    def needs_errors(self) -> bool:
        return self.errors != 0

    def is_reached(self, reading: Reading, rounding: float) -> bool:
        margin = self.errors * reading.std_error if self.needs_errors else 0
        return self.direction * reading.estimate + margin < -rounding

    def distance(self, estimate: Numbers, std_error: Numbers) -> Numbers:
        """How far the goal still is: in the coefficient's units for a sign, and otherwise in t.

        A search by t takes fewer rows than one by the end of the interval, which spends its early
        steps on a smaller standard error.
        """
        if not self.needs_errors:  # they may then be NaN
            return self.direction * estimate
        with np.errstate(divide="ignore", invalid="ignore"):
            t: Numbers = np.divide(estimate, std_error)
        return self.direction * t + self.errors
