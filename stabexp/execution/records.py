"""A unit of work, and what it gives."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple


class Unit(NamedTuple):
    step: str
    subject: str  # all that its record depends on beyond the job, such as a learner and its norm
    number: int


@dataclass(kw_only=True)
class Record:
    """Subclasses add fields of numbers, text, arrays, and lists, dicts or records of these."""

    kinds: ClassVar[dict[str, type["Record"]]] = {}  # by name, to read checkpoints

    failures: dict[int, str] = field(default_factory=dict)  # which fits failed, and why
    warnings: dict[str, int] = field(default_factory=dict)

    def __init_subclass__(cls) -> None:
        Record.kinds[cls.__name__] = cls
