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
    """The argument of a claim's bound: the values that the bound may depend on, as attributes.

    Every numeric setting of the learner is there too, such as `lam`, and so is each of the study's
    `statistics`, as an array with one row for each trial.

    Attributes
    ----------
    n : int
        The size of the sample.
    delta : float
        The failure probability δ.
    a : float
        The constant of the deformed gap.
    risk : ndarray
        The risk of each trial's fit, in one row for each trial.
    empirical_risk : ndarray
        Its mean loss on its own sample.
    d : int
        The number of features. This and the values below are present where they are known.
    B : float
        A bound on ‖x‖.
    Y : float
        A bound on |y|.
    R : float
        A bound on ‖h‖.
    L : float
        The largest slope of the loss within that bound.
    M : float
        The largest loss within it.
    alpha : float or ndarray
        The largest α_i that the learner states. If α depends on the position, this and the next
        two are arrays with one row for each trial.
    alpha_rms : float or ndarray
        The root mean square of the α_i.
    alpha_i : float or ndarray
        The sum of the α_i over the replaced positions, with one column for each pair.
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
