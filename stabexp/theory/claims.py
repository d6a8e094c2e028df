"""A bound on a measured quantity, and the constants that it may depend on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

KINDS = {"sure": "surely", "mean": "on average", "probability": "with high probability"}
THEORY_CONSTANTS = ("d", "B", "Y", "L", "M", "R", "alpha", "alpha_i", "alpha_rms")


class MissingConstantError(AttributeError):
    """A bound asked for a constant that this learner or this data does not have."""


class Context:
    """What a bound may depend on, as attributes.

    Always: `n`, `delta`, `a`, and `risk` and `empirical_risk`, arrays with one row a trial. Where
    known: `d`, `B`, `Y`, `L`, `M`, `R`, and every numeric setting of the learner, such as `lam`.
    Where the learner states α: `alpha` (the largest α_i), `alpha_rms` (√(Σα_i²/n)) and `alpha_i`
    (the sum over the replaced positions). If α depends on the position, all three are arrays with
    one row a trial; `alpha_i` has one column a pair.
    """

    n: int
    delta: float
    a: float

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.__dict__.update(values)

    def __getattr__(self, name: str) -> Any:
        raise MissingConstantError(f"{name} is not known for this learner and data", name=name)

    def __repr__(self) -> str:
        return f"Context({', '.join(self.__dict__)})"


Bound = Callable[[Context], Any]


@dataclass(frozen=True)
class Assertion:
    """What gets a verdict: a user's claim, or a statement of the theory with one version of α."""

    name: str
    quantity: str
    bound: Bound
    kind: str = "sure"
    failure_probability: float | None = None
    version: str = "user"
    unmet: str = ""  # the assumption that fails, if one does
    ball: Bound | None = None  # the radius of the ball whose complexity it bounds
