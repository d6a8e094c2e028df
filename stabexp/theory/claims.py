"""A bound on a measured quantity, and the constants that it may depend on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stabexp.errors import Unsupported

# The senses in which a bound can hold, each with the words that a report uses for it.
KINDS = {"sure": "surely", "mean": "on average", "probability": "with high probability"}

# The names that the theory reserves in a `Context`, though a given learner may lack some of them.
THEORY_CONSTANTS = ("d", "B", "Y", "L", "M", "R", "alpha", "alpha_i", "alpha_rms")


class MissingConstantError(AttributeError):
    """A bound asked for a constant that this learner or this data does not have."""


class Context:
    """The argument of a bound: the values that the bound may depend on, as attributes.

    Always present are the numbers `n`, `delta` and `a`, and the arrays `risk` and `empirical_risk`,
    which have one row for each trial. So has each of the study's `statistics`.

    Present where they are known are `d`, `B`, `Y`, `L`, `M`, `R`, and every numeric setting of the
    learner, such as `lam`.

    A learner that states α adds `alpha` (the largest α_i), `alpha_rms` (√(Σα_i²/n)) and `alpha_i`
    (the sum over the replaced positions). If α depends on the position, all three are arrays with
    one row for each trial, and `alpha_i` has one column for each pair of samples.
    """

    n: int
    delta: float
    a: float

    def __init__(self, values: Mapping[str, object]) -> None:
        self.__dict__.update(values)

    def __getattr__(self, name: str) -> Any:
        raise MissingConstantError(f"{name} is not known for this learner and data", name=name)

    def __repr__(self) -> str:
        return f"Context({', '.join(self.__dict__)})"


# A user may write this function, so its result is checked where it is called.
Bound = Callable[[Context], Any]


@dataclass(frozen=True)
class Assertion:
    """An inequality that gets a verdict: `quantity` is at most `bound`.

    It comes from a user's claim, or from a statement of the theory with one version of α.
    """

    name: str
    quantity: str
    bound: Bound
    kind: str = "sure"  # a key of KINDS
    failure_probability: float | None = None  # how often a "probability" bound may be exceeded
    version: str = "user"  # the version of α, a key of `versions.VERSIONS`
    unmet: Unsupported | None = None  # the assumption that fails, if any does
    ball: Bound | None = None  # for a bound on the complexity of a ball, the radius of that ball
