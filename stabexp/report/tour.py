"""`tour.toml`: the order in which an index page tells its results, and what it says of each."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from stabexp.errors import InputError, one_line

FILE = "tour.toml"


@dataclass(frozen=True)
class Stop:
    """The `figure` of the folder `result`. The table links its `statements` here."""

    title: str
    text: str
    result: str
    figure: str
    statements: list[str] = field(default_factory=list)
    more: list[str] = field(default_factory=list)  # other folders on the same subject

    def __post_init__(self) -> None:
        lists = (self.statements, self.more)
        if not all(isinstance(each, list) for each in lists):
            raise TypeError("statements and more must be lists")
        texts = (self.title, self.text, self.result, self.figure, *self.statements, *self.more)
        if not all(isinstance(each, str) for each in texts):
            raise TypeError("a stop holds only text")


@dataclass(frozen=True)
class Tour:
    title: str = "Results"
    stops: list[Stop] = field(default_factory=list)


def read(folder: Path) -> Tour:
    if not (path := folder / FILE).exists():
        return Tour()
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Tour(str(given.get("title", Tour.title)), [Stop(**stop) for stop in given["stop"]])
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path} cannot be used ({one_line(error, 160)}). Give each [[stop]] a title, a text, "
            "a result and a figure, or move the file away."
        ) from None
