"""A claim is a bound on a measured quantity. The paper's and the user's are of one type."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from stabexp.errors import InputError, check_choice, check_number

QUANTITIES = (
    "distance",
    "loss_change",
    "deviation",
    "rademacher",
    "gap",
    "paired_gap",
    "deformed_gap",
)
KINDS = ("sure", "mean", "probability")
THEORY_CONSTANTS = ("d", "B", "Y", "L", "M", "R", "alpha", "alpha_i", "alpha_rms")


class MissingConstantError(AttributeError):
    """A bound asked for a constant that this learner or this data does not have."""


class Context:
    """What a bound may depend on, as attributes.

    Always: `n`, `delta`, `a`. Where known: `d`, `B`, `Y`, `L`, `M`, `R`, and every numeric
    setting of the learner, such as `lam`. Where the learner states α: `alpha` (the largest α_i),
    `alpha_rms` (√(Σα_i²/n)) and `alpha_i` (that of the replaced position). If α depends on the
    position, all three are arrays with one row a trial; `alpha_i` has one column a pair.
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


@dataclass(frozen=True)
class Claim:
    """The claim that `quantity` is at most `bound(context)`.

    `bound` gives a number, or one a trial. `kind` is "sure" (it always holds), "mean" (it holds
    on average) or "probability" (it fails with at most `failure_probability`, by default δ).
    """

    name: str
    quantity: str
    bound: Callable[[Context], Any]
    _: KW_ONLY
    kind: str = "sure"
    failure_probability: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError(f"A claim's name must be some text, but it is {self.name!r}.")
        check_choice("quantity", self.quantity, QUANTITIES)
        check_choice("kind", self.kind, KINDS)
        if not callable(self.bound):
            raise InputError(
                f"The bound of claim {self.name!r} must be a function of the context, "
                "such as lambda c: 3 / c.n."
            )
        if self.failure_probability is not None:
            check_number("failure_probability", self.failure_probability, 0, 1)
            if self.kind != "probability":
                raise InputError(
                    f"Claim {self.name!r} has a failure_probability: give it kind='probability'."
                )


@dataclass(frozen=True)
class Statement:
    """A claim with what the theory knows about it."""

    claim: Claim
    version: str = "user"
    # The assumption that fails, if one does.
    unmet: str = ""
    # Theorem 1 is about the ball of the bound's own radius, which this gives.
    ball: Callable[[Context], Any] | None = None
