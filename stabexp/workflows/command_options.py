"""The options of `stabexp measure` and `stabexp influence`, as the parser gives them.

A field has the name of its flag, and is None if that flag was left out. The command line imports
this module before it parses, so this module must import nothing heavy.
"""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple


class LearnerOption(NamedTuple):
    """One --learner with the NAME=VALUE of each --set that belongs to it."""

    spec: str | None = None  # None for the default learner
    assignments: tuple[str, ...] = ()


@dataclass(frozen=True)
class KeywordOptions:
    """Flags that are named after the keywords of one public function."""

    def keywords(self) -> dict[str, Any]:
        """The flags that were typed. For the others, the function's own defaults hold."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class ReadingOptions(KeywordOptions):
    """For `read_table`."""

    target: list[str] | None
    id: str | None
    drop: list[str] | None
    categorical: list[str] | None
    missing: list[str] | None
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    header_line: int | None
    date_order: str | None
    sheet: str | None
    group: str | None
    weight: str | None
    cluster: str | None


@dataclass(frozen=True)
class MeasureOptions(KeywordOptions):
    """For `measure`. There, `perturbation` and `k` together make one argument."""

    sizes: list[int] | None
    trials: int | None
    pairs: int | None
    delta: float | None
    a: float | None
    loss: str | None
    pilot: int | None
    search: int | None
    quantities: list[str] | None
    snapshots: int | None
    holdout: float | None
    perturbation: str | None
    k: int | None
    cache: str | None


@dataclass(frozen=True)
class InfluenceOptions(KeywordOptions):
    """For `influence`."""

    perturbation: str | None
    rows: int | None
    draws: int | None
    resamples: int | None
    threshold: float | None
    flip: list[str] | None
    bags: int | None
    flip_goal: str | None
    explain: list[str] | None


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    """All the options of one command. The type of `workflow` says which command it is."""

    workflow: MeasureOptions | InfluenceOptions
    command_line: str  # as typed, so that the report can show how to repeat the run

    file: str | None
    reading: ReadingOptions
    prepare: str | None

    learners: list[LearnerOption]  # at least one
    exact: bool | None
    norm: str | float

    out: str | None
    overwrite: bool
    seed: int
    jobs: int | None
    scheduler: str | None
    figures: list[str] | None
    fail_above: list[str]
    quiet: bool

    @property
    def is_influence(self) -> bool:
        return isinstance(self.workflow, InfluenceOptions)

    @property
    def has_outside_learner(self) -> bool:
        """Whether some learner comes from a module or a file, and is not a preset."""
        return any(spec is not None and ":" in spec for spec, _ in self.learners)
