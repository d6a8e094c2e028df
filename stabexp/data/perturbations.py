"""The ways to change a sample. Each names itself and draws its changes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stabexp._types import Array, Sample
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.errors import check_choice, check_count

Draw = Callable[[int, np.random.Generator], Sample]


@dataclass(frozen=True)
class Perturbation(ABC):
    _name: ClassVar[str]
    _doing: ClassVar[str]
    _done: ClassVar[str]

    @abstractmethod
    def _changes(self, at: Array, draw: Draw, rng: np.random.Generator) -> Changes:
        """Changes at the positions `at`, with any new examples from `draw`."""

    def _draw(self, n: int, count: int, draw: Draw, rng: np.random.Generator) -> Changes:
        """`count` random changes to a sample of `n` rows."""
        return self._changes(rng.integers(n, size=(count, 1)), draw, rng)

    def _of_rows(
        self, table: Sample, shown: Array, draws: int, rng: np.random.Generator
    ) -> Changes:
        """Equally many changes for each of the rows `shown` of a table."""
        return self._changes(shown[:, None], lambda *_: table, rng)


class Replace(Perturbation):
    _name, _doing, _done = "replace", "replacing", "replaced"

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
    _name, _doing, _done = "remove", "removing", "removed"

    def _changes(self, at: Array, draw: Draw, rng: np.random.Generator) -> Changes:
        return Removals(at)


PERTURBATIONS: dict[str, type[Perturbation]] = {kind._name: kind for kind in (Replace, Remove)}


def as_perturbation(given: Any) -> Perturbation:
    return PERTURBATIONS[check_choice("perturbation", given, PERTURBATIONS)]()
