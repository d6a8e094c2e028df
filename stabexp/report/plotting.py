"""`plot`: one figure from one result or several."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stabexp.analysis.results import Result, Study, combine
from stabexp.analysis.tables import STUDY_TABLES
from stabexp.errors import InputError
from stabexp.report import catalogue
from stabexp.report.presenters import presenter_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from stabexp.report.figures.panel import Drawing


def plot(
    results: Result | Sequence[Result] | Mapping[str, Result],
    figure: str,
    *,
    x: str = "n",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw one figure on `ax`, or on a new pyplot figure, and return the axes.

    results: a result, a list of studies, or a dict from labels to studies.
    figure: a statement such as "lemma1", the name of a claim, a quantity such as "distance", or
        another of the names in docs/report.md.
    x: "n" or any numeric name in `parameters`. Learners that differ only in it form one curve.
    """
    from stabexp.report.figures import sheet  # Matplotlib is slow to import

    return sheet.on_axes(choose(_as_one(results), figure, x), ax)


def choose(result: Result, figure: str, x: str) -> "Drawing":
    presenter = presenter_of(result)

    def has(name: str) -> bool:
        with contextlib.suppress(InputError):
            return bool(presenter.drawing(name, x))
        return False

    try:
        return presenter.drawing(figure, x)
    except catalogue.NoDataError as error:
        others = ", ".join(filter(has, presenter.figures()))
        raise InputError(
            f"This result has no data for the figure {figure!r}: {error}. Choose from: {others}."
        ) from None


def check_figures(figures: Iterable[Any] | None, own_figures: Iterable[str] = ()) -> None:
    """Refuse an unknown figure before any work starts. An entry is a name, or (name, x)."""
    choices = dict.fromkeys([*own_figures, *catalogue.FIGURES])
    if figures is not None and not isinstance(figures, Iterable):
        raise InputError(f"figures must be a list of names, but it is {figures!r}.")
    for entry in [figures] if isinstance(figures, str) else figures or ():
        pair = (entry, "n") if isinstance(entry, str) else entry
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise InputError(f"A figure is a name or a pair (name, x), but one is {entry!r}.")
        catalogue.check(pair[0], pair[1], choices)


def _as_one(results: Any) -> Result:
    if isinstance(results, Result):
        return results
    listed = list(results.values()) if isinstance(results, Mapping) else results
    if not isinstance(listed, list | tuple) or not listed:
        raise InputError("plot takes a result, a list of results, or a dict of labels to results.")
    if not all(isinstance(result, Study) for result in listed):
        if len(listed) == 1 and isinstance(listed[0], Result):
            return listed[0]
        raise InputError("Only results of measure can share a figure. Plot others one at a time.")
    if isinstance(results, Mapping):
        return combine(results)
    joined = combine({f"result {k}": study for k, study in enumerate(listed, 1)})
    entries = joined.info["learners"]
    own = [name for study in listed for name in study.info["learners"]]
    described = [entry["estimator"] for entry in entries.values()]
    for labels in (own, described):  # the shortest that tell the learners apart
        if len(set(labels)) == len(labels):
            names = dict(zip(entries, labels, strict=True))
            tables = {name: getattr(joined, name) for name in STUDY_TABLES}
            return replace(
                joined,
                info={
                    **joined.info,
                    "learners": {names[k]: v | {"path": [names[k]]} for k, v in entries.items()},
                },
                **{k: t.assign(learner=t["learner"].map(names)) for k, t in tables.items()},
            )
    return joined
