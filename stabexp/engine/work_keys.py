"""The subjects under which the units of a study are saved, and found again.

With a cache, a subject names all that its unit depends on. So a later study finds each unit that
suits it, whatever its claims, δ, a, trials and sizes are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stabexp.engine.plan import Cell
from stabexp.engine.trials import Trial
from stabexp.execution.records import Record

_BEFORE_FUNCTIONS = " with "


@dataclass(frozen=True)
class WorkKeys:
    """One word for each cell, and one for each quantity and statistic that a trial computes."""

    cells: Mapping[tuple[str, int], str]  # by the learner's name and the size
    functions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def by_position(cls, cells: list[Cell]) -> "WorkKeys":
        """Keys that only tell the cells of one run apart."""
        return cls({(cell.name, cell.n): str(index) for index, cell in enumerate(cells)})

    def of_cell(self, cell: Cell, *inputs: object) -> str:
        """The subject of work in this cell and its present norm, which also reads these inputs."""
        words = [self.cells[cell.name, cell.n], cell.norm.kind, cell.norm.outputs, cell.outputs]
        return " ".join(map(str, [*words, *inputs]))

    def of_trials(self, cell: Cell, *inputs: object) -> str:
        """The same for work that also computes the quantities and the statistics."""
        return self.of_cell(cell, *inputs) + _BEFORE_FUNCTIONS + " ".join(self.functions.values())


def can_stand_in(wanted_subject: str, saved_subject: str, saved: Record) -> bool:
    """Whether a saved trial has the wanted functions among its own, and differs in nothing else."""
    wanted_cell, _, wanted_functions = wanted_subject.partition(_BEFORE_FUNCTIONS)
    saved_cell, _, saved_functions = saved_subject.partition(_BEFORE_FUNCTIONS)
    if wanted_cell != saved_cell or not isinstance(saved, Trial):
        return False
    if saved.warnings:  # they may come from a function that is no longer wanted
        return False
    return set(wanted_functions.split()) <= set(saved_functions.split())
