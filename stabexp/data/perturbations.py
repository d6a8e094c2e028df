"""The ways to perturb a sample. Each draws random changes, and has words to describe them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stabexp._types import Array, Sample
from stabexp.data import rows
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.errors import InputError, Unsupported, check_choice, check_count

# A function that draws a given number of new examples.
Draw = Callable[[int, np.random.Generator], Sample]


@dataclass(frozen=True)
class Perturbation(ABC):
    """A way to change `k` rows of a sample."""

    k: int = 1

    # The verb for reports, in three forms: "remove", "removing" and "removed".
    _name: ClassVar[str]
    _gerund: ClassVar[str]
    _participle: ClassVar[str]
    # The stability α is about a sample in which k examples are drawn anew. This is the reason why
    # the perturbed sample is not of that kind, or "" if it is.
    _not_a_redraw: ClassVar[Unsupported | None] = Unsupported(
        "the perturbation is no replacement by new examples"
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", check_count("k", self.k))

    @abstractmethod
    def _changes(self, at: Array, draw: Draw, rng: np.random.Generator) -> Changes:
        """Changes at the positions `at`, with any new examples from `draw`."""

    @property
    def _rows_removed(self) -> int:
        """The number of rows by which a change shrinks the sample."""
        return 0

    @property
    def _phrase(self) -> str:
        """The change in words, such as "removing 3 examples"."""
        examples = "one example" if self.k == 1 else f"{self.k:,} examples"
        return f"{self._gerund} {examples}"

    @property
    def _record(self) -> dict[str, str | int]:
        """What a result stores of the perturbation, for `perturbation_from_record` to read."""
        return {"perturbation": self._name, "k": self.k}

    def _check(self, n: int) -> None:
        if self.k > n or self._rows_removed == n:
            raise InputError(f"A sample of {n} is too small for {self!r}. Lower k, or raise n.")

    def _draw(self, n: int, count: int, draw: Draw, rng: np.random.Generator) -> Changes:
        """`count` changes to a sample of `n` rows, each at k distinct random positions."""
        at = rng.integers(n, size=(count, 1))
        if self.k > 1:
            others = np.array([rng.choice(n - 1, self.k - 1, replace=False) for _ in range(count)])
            others = np.where(others >= at, others + 1, others)  # skip the first position
            at = np.hstack([at, others])
        return self._changes(at, draw, rng)

    def _changes_for_rows(
        self, table: Sample, positions: Array, draws: int, rng: np.random.Generator
    ) -> Changes:
        """The same number of changes for each row of a table at `positions`."""
        X, y = table

        def draw(count: int, rng: np.random.Generator) -> Sample:
            picks = rng.integers(len(y), size=count)
            return rows.take(X, picks), y[picks]

        return self._changes(positions[:, None], draw, rng)


class Replace(Perturbation):
    """Put new, independent examples in the places of `k` distinct random rows.

    Parameters
    ----------
    k : int, default 1
        How many rows are replaced at a time.

    Examples
    --------
    >>> import stabexp
    >>> change = stabexp.Replace(4)
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], perturbation=change)
    >>> study.info["settings"]["k"]
    4
    """

    _name = "replace"
    _gerund = "replacing"
    _participle = "replaced"
    _not_a_redraw = None

    def _changes(self, at: Array, draw: Draw, rng: np.random.Generator) -> Changes:
        X_new, y_new = draw(at.size, rng)
        return Replacements(at, X_new, y_new)

    def _changes_for_rows(
        self, table: Sample, positions: Array, draws: int, rng: np.random.Generator
    ) -> Changes:
        # Every row is replaced by the same donor rows, so that the random choice of donors cannot
        # decide the ranking. A row that is itself a donor gets a spare donor in place of itself.
        X, y = table
        drawn = rng.permutation(len(y))[: check_count("draws", draws) + 1]
        donors = drawn[:-1]
        spare_donor = drawn[-1]
        at = np.repeat(positions, len(donors))[:, None]
        picks = np.tile(donors, len(positions))[:, None]
        return Replacements(at, X, y, np.where(picks == at, spare_donor, picks))


class Remove(Perturbation):
    """Leave out `k` distinct random rows. A learner that is a function of n gets n − k.

    Parameters
    ----------
    k : int, default 1
        How many rows are removed at a time.

    Examples
    --------
    >>> import stabexp
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], perturbation=stabexp.Remove(2))
    >>> set(study.checks.query("statement == 'prop3'")["verdict"])
    {'not_applicable'}
    """

    _name = "remove"
    _gerund = "removing"
    _participle = "removed"
    _not_a_redraw = Unsupported("removal changes n, and the theory is about replacement")

    @property
    def _rows_removed(self) -> int:
        return self.k

    def _changes(self, at: Array, draw: Draw, rng: np.random.Generator) -> Changes:
        return Removals(at)


PERTURBATIONS: dict[str, type[Perturbation]] = {kind._name: kind for kind in (Replace, Remove)}


def as_perturbation(perturbation: object, k: int = 1) -> Perturbation:
    """Check a `perturbation` argument, which is an instance or a name. `k` goes with a name."""
    if isinstance(perturbation, Perturbation):
        return perturbation
    name = check_choice("perturbation", perturbation, PERTURBATIONS)
    return PERTURBATIONS[name](k)


def perturbation_from_record(entry: Mapping[str, Any]) -> Perturbation:
    """The perturbation that a stored result describes. An older result may lack either key."""
    return as_perturbation(entry.get("perturbation", "replace"), entry.get("k", 1))
