"""A user's bound on a measured quantity."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from numpy.typing import ArrayLike

from stabexp.analysis.quantities import Quantity
from stabexp.errors import InputError, check_choice, check_number
from stabexp.theory.claims import KINDS, Assertion, Context


@dataclass(frozen=True)
class Claim:
    """A bound of your own: the claim that `quantity` is at most `bound(context)`.

    Parameters
    ----------
    name : str
        Its name in `checks` and in `plot`.
    quantity : str or Quantity
        What it bounds, such as "distance". That is measured even if `quantities` does not list it.
    bound : callable
        A function from a `Context` to a number, or to one number for each trial.
    kind : {"sure", "mean", "probability"}, default "sure"
        Whether the bound holds always, on average, or except with a small probability.
    failure_probability : float, optional
        How often a "probability" claim may fail; by default δ.

    Examples
    --------
    >>> import stabexp
    >>> bold = stabexp.Claim("bold", "distance", lambda c: 0.01 / c.n)
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], trials=9, claims=[bold])
    >>> study.checks.query("statement == 'bold'")["verdict"].item()
    'violated'
    """

    name: str
    quantity: str | Quantity
    bound: Callable[[Context], ArrayLike]
    _: KW_ONLY
    kind: str = "sure"
    failure_probability: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError(f"A claim's name must be some text, but it is {self.name!r}.")
        if not isinstance(self.quantity, Quantity | str):  # `measure` knows which names there are
            raise InputError(f"Claim {self.name!r} needs a stabexp.Quantity, or the name of one.")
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


def assertion_of(claim: Claim) -> Assertion:
    """The claim in the form in which the theory's own statements are judged."""
    quantity = claim.quantity.name if isinstance(claim.quantity, Quantity) else claim.quantity
    return Assertion(claim.name, quantity, claim.bound, claim.kind, claim.failure_probability)
