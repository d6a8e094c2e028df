"""`tour.toml`: the order in which an index page presents its results, and what it says of each."""

import difflib
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from stabexp.errors import InputError, check_choice, one_line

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

    def check(self, figures: Collection[str], statements: Collection[str]) -> None:
        """Raise InputError if the stop names a figure or a statement that its result lacks."""
        place = f"{FILE} cannot be used at the stop {self.title!r}, on the result {self.result!r}."
        if not figures:
            raise InputError(f"{place} That result has no figures. Save it with {self.figure!r}.")
        try:
            check_choice("figure", self.figure, figures)
            for statement in self.statements:
                check_choice("statement", statement, statements)
        except InputError as error:
            raise InputError(f"{place} {error}") from None


@dataclass(frozen=True)
class Tour:
    title: str = "Results"
    stops: list[Stop] = field(default_factory=list)

    def missing(self, results: Collection[str]) -> Iterator[str]:
        """A line for each folder that the tour names, and that is not among the whole `results`.

        This is no error, since a misspelt name looks the same as an experiment that has yet to run.
        """
        named = dict.fromkeys(name for stop in self.stops for name in (stop.result, *stop.more))
        unnamed_results = [name for name in results if name not in named]
        for name in named:
            if name in results:
                continue
            nearest = difflib.get_close_matches(name, unnamed_results, n=1)
            advice = f"Did you mean {nearest[0]!r}?" if nearest else "Run it, or correct the name."
            yield f"{FILE} names {name!r}, which holds no whole result and is left out. {advice}"


def read(folder: Path) -> Tour:
    """The folder's tour, or one without stops if the folder has no `tour.toml`."""
    path = folder / FILE
    if not path.exists():
        return Tour()
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        stops = [Stop(**stop) for stop in content.get("stop", [])]
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} cannot be used ({one_line(error, 160)}). Give each [[stop]] a title, a text, "
            "a result and a figure, or move the file away."
        ) from None
    for key in content:
        check_choice(f"key in {path}:", key, ("title", "stop"))
    return Tour(str(content.get("title", Tour.title)), stops)
