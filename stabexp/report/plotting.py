"""`plot`: one figure from one result or several."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stabexp.analysis.results import Result, Study, combine
from stabexp.analysis.tables import STUDY_TABLES
from stabexp.errors import InputError
from stabexp.report import catalogue
from stabexp.report.presenters import presenter_of
from stabexp.report.requests import Request, request

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from stabexp.report.figures.panel import Drawing


def plot(
    results: Result | Sequence[Result] | Mapping[str, Result],
    figure: str | Sequence[str],
    *,
    x: str = "n",
    ax: "Axes | None" = None,
    quantity: str | None = None,
    without: str | Sequence[str] = (),
) -> "Axes":
    """Draw one figure on `ax`, or on a new pyplot figure.

    Parameters
    ----------
    results : a result, a list of studies, or a dict from labels to studies.
    figure : a statement such as "lemma1", the name of a claim, a quantity such as "distance", or
        another of the names in docs/report.md. A list of statements and claims shares the axes.
    x : "n" or any numeric name in `parameters`. Learners that differ only in it form one curve.
    quantity : the one whose tail the figure "tail" shows; by default the deviation.
    without : versions, such as "printed", and statements to leave out.

    Returns
    -------
    The Matplotlib axes.

    Examples
    --------
    >>> import stabexp
    >>> from matplotlib.figure import Figure
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50, 200], trials=30)
    >>> ax = Figure().add_subplot()
    >>> stabexp.plot(study, "lemma1", without=["printed", "mcdiarmid"], ax=ax) is ax
    True
    """
    from stabexp.report.figures import sheet  # Matplotlib is slow to import

    wanted = request({"figure": figure, "x": x, "quantity": quantity, "without": without})
    return sheet.on_axes(choose(_as_one(results), wanted), ax)


def choose(result: Result, wanted: Request) -> "Drawing":
    presenter = presenter_of(result)

    def has(name: str) -> bool:
        with contextlib.suppress(InputError):
            return bool(presenter.drawing(Request((name,), wanted.x)))
        return False

    try:
        return presenter.drawing(wanted)
    except catalogue.NoDataError as error:
        others = ", ".join(filter(has, presenter.figures()))
        raise InputError(
            f"This result has no data for the figure {wanted.name!r}: {error}. "
            f"Choose from: {others}."
        ) from None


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
