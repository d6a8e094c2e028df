"""`tour.toml`: the order in which an index page presents its results, and what it says of each."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from stabexp.errors import InputError, one_line

FILE = "tour.toml"


@dataclass(frozen=True)
class Stop:
    """One section of the index page. It shows the figure `figure` of the folder `result`."""

    title: str
    text: str
    result: str
    figure: str
    statements: list[str] = field(default_factory=list)  # the table of statements links them here
    more: list[str] = field(default_factory=list)  # other folders on the same subject

    def __post_init__(self) -> None:
        if not isinstance(self.statements, list) or not isinstance(self.more, list):
            raise TypeError("statements and more must be lists")
        texts = (self.title, self.text, self.result, self.figure, *self.statements, *self.more)
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("a stop holds only text")


@dataclass(frozen=True)
class Tour:
    title: str = "Results"
    stops: list[Stop] = field(default_factory=list)


def read(folder: Path) -> Tour:
    """The folder's tour, or one without stops if the folder has no `tour.toml`."""
    path = folder / FILE
    if not path.exists():
        return Tour()
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        stops = [Stop(**stop) for stop in content["stop"]]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path} cannot be used ({one_line(error, 160)}). Give each [[stop]] a title, a text, "
            "a result and a figure, or move the file away."
        ) from None
    return Tour(str(content.get("title", Tour.title)), stops)
