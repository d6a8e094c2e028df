"""A unit of work, and the record that it gives."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple


class Unit(NamedTuple):
    """The key of the smallest piece of work that is run and saved, such as one trial."""

    step: str  # the name of the function that computes the record
    subject: str  # all that the record depends on beyond the job, such as a learner and its norm
    number: int


@dataclass(kw_only=True)
class Record:
    """The result of one unit.

    Subclasses add fields. So that a checkpoint can hold them, those must be numbers, text or
    arrays, or lists, dicts or records of these.
    """

    classes_by_name: ClassVar[dict[str, type["Record"]]] = {}  # for reading checkpoints

    failures: dict[int, str] = field(default_factory=dict)  # which fits failed, and why
    warnings: dict[str, int] = field(default_factory=dict)  # how often each warning was raised

    @property
    def is_complete(self) -> bool:
        """Whether everything in the unit worked."""
        return not self.failures

    def __init_subclass__(cls) -> None:
        Record.classes_by_name[cls.__name__] = cls
