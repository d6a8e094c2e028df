"""The ways to change a sample. Each names itself and draws its changes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stabexp._types import Array, Sample
from stabexp.data import rows
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.errors import InputError, check_choice, check_count

Draw = Callable[[int, np.random.Generator], Sample]


@dataclass(frozen=True)
class Perturbation(ABC):
    k: int = 1

    _name: ClassVar[str]
    _doing: ClassVar[str]
    _done: ClassVar[str]
    # Why the neighbour is not a sample like S with k examples drawn anew, which α is about.
    _not_a_redraw: ClassVar[str] = "the perturbation is no replacement by new examples"

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", check_count("k", self.k))

    @abstractmethod
    def _changes(self, at: Array, draw: Draw, rng: np.random.Generator) -> Changes:
        """Changes at the positions `at`, with any new examples from `draw`."""

    @property
    def _rows_lost(self) -> int:
        return 0

    @property
    def _phrase(self) -> str:
        return f"{self._doing} one example" if self.k == 1 else f"{self._doing} {self.k:,} examples"

    @property
    def _record(self) -> dict[str, Any]:
        """As a result keeps it."""
        return {"perturbation": self._name, "k": self.k}

    def _check(self, n: int) -> None:
        if self.k > n or self._rows_lost == n:
            raise InputError(f"A sample of {n} is too small for {self!r}. Lower k, or raise n.")

    def _draw(self, n: int, count: int, draw: Draw, rng: np.random.Generator) -> Changes:
        """`count` changes to a sample of `n` rows, each at k distinct random positions."""
        at = rng.integers(n, size=(count, 1))
        if self.k > 1:
            others = np.array([rng.choice(n - 1, self.k - 1, replace=False) for _ in range(count)])
            at = np.hstack([at, others + (others >= at)])
        return self._changes(at, draw, rng)

    def _of_rows(
        self, table: Sample, shown: Array, draws: int, rng: np.random.Generator
    ) -> Changes:
        """Equally many changes for each of the rows `shown` of a table."""

        def draw(count: int, rng: np.random.Generator) -> Sample:
            picks = rng.integers(len(table[1]), size=count)
            return rows.take(table[0], picks), table[1][picks]

        return self._changes(shown[:, None], draw, rng)


class Replace(Perturbation):
    """Put new, independent examples in the places of `k` distinct random rows.

    Parameters
    ----------
    k : how many rows each neighbour has anew.

    Examples
    --------
    >>> import stabexp
    >>> change = stabexp.Replace(4)
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], perturbation=change)
    >>> study.info["settings"]["k"]
    4
    """

    _name, _doing, _done, _not_a_redraw = "replace", "replacing", "replaced", ""

    def _changes(self, at: Array, draw: Draw, rng: np.random.Generator) -> Changes:
        return Replacements(at, *draw(at.size, rng))

    def _of_rows(
        self, table: Sample, shown: Array, draws: int, rng: np.random.Generator
    ) -> Changes:
        # All rows meet the same replacements, so that their luck cannot decide the ranking. A row
        # that is one of them takes the spare one in its own place.
        *donors, spare = rng.permutation(len(table[1]))[: check_count("draws", draws) + 1]
        at = np.repeat(shown, len(donors))[:, None]
        picks = np.tile(np.array(donors, int), len(shown))[:, None]
        return Replacements(at, *table, np.where(picks == at, spare, picks))


class Remove(Perturbation):
    """Leave out `k` distinct random rows. A learner that is a function of n gets n − k.

    Parameters
    ----------
    k : how many rows each neighbour lacks.

    Examples
    --------
    >>> import stabexp
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], perturbation=stabexp.Remove(2))
    >>> set(study.checks.query("statement == 'prop3'")["verdict"])
    {'not_applicable'}
    """

    _name, _doing, _done = "remove", "removing", "removed"
    _not_a_redraw = "removal changes n, and the theory is about replacement"

    @property
    def _rows_lost(self) -> int:
        return self.k

    def _changes(self, at: Array, draw: Draw, rng: np.random.Generator) -> Changes:
        return Removals(at)


PERTURBATIONS: dict[str, type[Perturbation]] = {kind._name: kind for kind in (Replace, Remove)}


def as_perturbation(given: Any, k: int = 1) -> Perturbation:
    if isinstance(given, Perturbation):
        return given
    return PERTURBATIONS[check_choice("perturbation", given, PERTURBATIONS)](k)


def recorded_in(entry: Mapping[str, Any]) -> Perturbation:
    """The first release recorded no k, and for a study no perturbation."""
    return as_perturbation(entry.get("perturbation", "replace"), entry.get("k", 1))
