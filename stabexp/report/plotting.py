"""`plot`: one figure from one result or several."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from stabexp.analysis.combining import combine
from stabexp.analysis.results import Distances, Result, Study
from stabexp.analysis.tables import STUDY_TABLES
from stabexp.errors import InputError
from stabexp.report import catalogue
from stabexp.report.presenters import presenter_of
from stabexp.report.requests import Request, request

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from stabexp.report.figures.panel import Drawing


def plot(
    results: Result | Distances | Sequence[Result] | Mapping[str, Result],
    figure: str | Sequence[str],
    *,
    x: str = "n",
    ax: "Axes | None" = None,
    quantity: str | None = None,
    without: str | Sequence[str] = (),
) -> "Axes":
    """Draw one figure on `ax`, or on a new pyplot figure, in your own Matplotlib style.

    Parameters
    ----------
    results : Study, Influence, Distances, list of Study, or dict of str to Study
        What to draw. `Distances` have one figure, "tail".
    figure : str or list of str
        A statement such as "lemma1", the name of a claim, a quantity such as "distance", or
        another of the names in docs/report.md. A list of statements and claims shares the axes.
    x : str, default "n"
        "n" or any numeric name in `parameters`. Learners that differ only in it form one curve.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The legend goes where it covers no curve.
    quantity : str, optional
        For the figure "tail", the quantity; by default the deviation. For "flip", the term.
    without : str or list of str, optional
        What to leave out: versions such as "printed", statements, or "forecast".

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import stabexp
    >>> from matplotlib.figure import Figure
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50, 200], trials=30)
    >>> ax = Figure().add_subplot()
    >>> stabexp.plot(study, "lemma1", without=["printed", "mcdiarmid"], ax=ax) is ax
    True
    """
    from stabexp.report.figures import on_axes  # Matplotlib is slow to import

    wanted = request({"figure": figure, "x": x, "quantity": quantity, "without": without})
    if isinstance(results, Distances):
        return on_axes.draw(_choose_for_distances(results, wanted), ax)
    return on_axes.draw(choose(_as_one_result(results), wanted), ax)


def choose(result: Result, wanted: Request) -> "Drawing":
    """What the figure shows. If it has no data, the error lists the figures that have some."""
    presenter = presenter_of(result)

    def has_data(name: str) -> bool:
        try:
            presenter.drawing(Request((name,), wanted.x))
        except InputError:
            return False
        return True

    try:
        return presenter.drawing(wanted)
    except catalogue.NoDataError as error:
        alternatives = ", ".join(filter(has_data, presenter.figures()))
        raise InputError(
            f"This result has no data for the figure {wanted.name!r}: {error}. "
            f"Choose from: {alternatives}."
        ) from None


def _choose_for_distances(found: Distances, wanted: Request) -> "Drawing":
    from stabexp.report.figures import distances  # Matplotlib is slow to import

    if wanted not in (Request(("tail",)), Request(("tail",), quantity="distance")):
        raise InputError(
            "Distances have one figure, which takes no options: call plot(distances, 'tail'). "
            "The results of influence and measure have more."
        )
    if not np.isfinite(found.distance).any():
        raise InputError("No distance is known, so there is no tail to draw. See the notes.")
    return distances.drawing(found)


def _as_one_result(results: object) -> Result:
    """Check the first argument of `plot`, and combine several studies into one."""
    if isinstance(results, Result):
        return results
    members = list(results.values()) if isinstance(results, Mapping) else results
    if not isinstance(members, list | tuple) or not members:
        raise InputError("plot takes a result, a list of results, or a dict of labels to results.")
    if not all(isinstance(member, Study) for member in members):
        if len(members) == 1 and isinstance(members[0], Result):
            return members[0]
        raise InputError("Only results of measure can share a figure. Plot others one at a time.")
    if isinstance(results, Mapping):
        return combine(results)
    return _combine_unlabelled(members)


def _combine_unlabelled(studies: Sequence[Study]) -> Study:
    """Combine studies, and give their learners the shortest names that tell them apart."""
    combined = combine({f"result {k}": study for k, study in enumerate(studies, 1)})
    original_names = [name for study in studies for name in study.info["learners"]]
    estimators = [entry["estimator"] for entry in combined.info["learners"].values()]
    for names in (original_names, estimators):
        if len(set(names)) == len(names):
            return _with_learner_names(combined, names)
    return combined


def _with_learner_names(study: Study, names: list[str]) -> Study:
    new_name = dict(zip(study.info["learners"], names, strict=True))
    learners = {
        new_name[old_name]: entry | {"path": [new_name[old_name]]}
        for old_name, entry in study.info["learners"].items()
    }
    tables = {}
    for table_name in STUDY_TABLES:
        table = getattr(study, table_name)
        tables[table_name] = table.assign(learner=table["learner"].map(new_name))
    return replace(study, info={**study.info, "learners": learners}, **tables)
