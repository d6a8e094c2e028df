"""The result types. They are frozen, and keep the raw draws beside the summaries."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, TypeVar

import pandas as pd

from stabexp._types import Array, Estimator, Features
from stabexp.analysis.tables import build_table

T = TypeVar("T")


def _report(module: str) -> ModuleType:
    """A module that turns a result into text.

    It belongs to the layer above, so it is looked up by name when a result is first printed, as
    pandas finds its plotting backend. No other module reaches upwards. Nothing is registered
    beforehand, so printing also works in a process that has only unpickled a result.
    """
    return import_module(f"stabexp.report.{module}")


class _Printable:
    """`print` and a notebook show the headline, the cautions and the main tables."""

    def __str__(self) -> str:
        return str(_report("terminal").as_text(self))

    def _repr_html_(self) -> str:
        return str(_report("terminal").as_html(self))


def _safe_to_print(result_type: type[T]) -> type[T]:
    """Make a dataclass's repr avoid the characters that standard output cannot encode."""
    patched: Any = result_type
    dataclass_repr = patched.__repr__
    patched.__repr__ = lambda self: _report("terminal").encodable(dataclass_repr(self))
    return result_type


@_safe_to_print
@dataclass(frozen=True, eq=False)
class Distances(_Printable):
    """How far each change to a sample moves the fit: change k by `distance[k]` ± `error[k]`.

    Attributes
    ----------
    distance : ndarray
        One distance for each change. It is NaN where a fit failed.
    error : ndarray
        A proved bound on the solver's error in each. It is NaN where nothing certifies the solver.
    norm : str
        The norm of both.
    notes : tuple of str
        What was chosen and noticed, the cautions included.
    parts : dict of str to ndarray
        If the norm is a function that returns named vectors, the distances within each of them.
    monte_carlo_error : ndarray or None
        If the distances are estimates from a pool of bags, the standard error of each.
    noise_floor : float
        How far noise alone, such as a new seed, moves the fit. It is 0 if none was found.
    cautions : tuple of str
        The notes that say why the result may mislead.
    fit_size : float
        The norm of the fit on the unchanged sample.
    """

    distance: Array
    error: Array
    norm: str
    notes: tuple[str, ...] = ()
    parts: Mapping[str, Array] = field(default_factory=dict)
    monte_carlo_error: Array | None = None
    noise_floor: float = 0.0
    cautions: tuple[str, ...] = field(default=(), repr=False)
    fit_size: float = field(default=0.0, repr=False)


@_safe_to_print
@dataclass(frozen=True, eq=False)
class Witness(_Printable):
    """The worst pair that a search found: a sample, and the replacement that moves its fit most.

    Attributes
    ----------
    X : array, sparse matrix or DataFrame
        The rows of the sample.
    y : ndarray
        Their targets.
    row : int
        The position that is replaced.
    x_new : array, sparse matrix or DataFrame
        The row that takes that position.
    y_new : object
        Its target.
    distance : float
        How far the replacement moves the fit. This is a lower bound on α.
    error : float
        A proved bound on the solver's error in it. It is NaN if nothing certifies the solver.
    norm : str
        The norm of both.
    learner : estimator
        An unfitted copy with the seeds that both fits used.
    notes : tuple of str
        What was chosen and noticed, the cautions included.
    cautions : tuple of str
        The notes that say why the result may mislead.
    """

    X: Features = field(repr=False)
    y: Array = field(repr=False)
    row: int
    x_new: Features = field(repr=False)
    y_new: Any
    distance: float
    error: float
    norm: str
    learner: Estimator = field(repr=False)
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = field(default=(), repr=False)


@_safe_to_print
@dataclass(frozen=True, eq=False)
class Flip(_Printable):
    """A set of rows whose removal changes the sign or the significance of a coefficient.

    Attributes
    ----------
    term : str
        The name of the coefficient.
    rows : ndarray or None
        The positions of the rows to remove, in the order of the search. None if no set was found.
    before : float
        The coefficient on all rows.
    after : float
        The coefficient in a real refit without `rows`, or where the search ended.
    groups : ndarray or None
        The names of the removed groups, if whole groups were removed.
    notes : tuple of str
        What was chosen and noticed, the cautions included.
    at_least : int or None
        A proved lower bound on the number of rows or groups that it takes. If it is None, a note
        says why.
    path : DataFrame
        The `estimate` and its `std_error` after each `step`, which removes the named `row` or
        group. Step 0 is the fit on all rows. A step in the middle of a batch has NaN.
    goal : str
        "sign", "significance" or "opposite".
    level : float
        The level of the two-sided test.
    reason : str
        Why the search could not run its course. It is empty if it could.
    unit : str
        What was removed: "row" or "group".
    total : int
        How many of those the table has.
    cautions : tuple of str
        The notes that say why the result may mislead.
    """

    term: str
    rows: Array | None
    before: float
    after: float
    groups: Array | None = None
    notes: tuple[str, ...] = ()
    at_least: int | None = None
    path: pd.DataFrame = field(default_factory=partial(build_table, "path", []), repr=False)
    goal: str = "sign"
    level: float = 0.05
    reason: str = ""
    unit: str = "row"
    total: int = 0
    cautions: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(_Printable):
    """A result that can be saved as a folder. The DataFrame fields of a subclass are its tables.

    `info` is the content of `study.json`, and `extras` are tables of the user's own.
    """

    _kind: ClassVar[str]  # as `study.json` names it
    # What the page reads from info["settings"], and from each learner's entry beyond the estimator
    # and the norm. `load` refuses a folder that lacks one of them.
    _required_settings: ClassVar[tuple[str, ...]] = ()
    _required_learner_keys: ClassVar[tuple[str, ...]] = ()

    info: Mapping[str, Any]
    extras: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was read, chosen and noticed, the cautions included."""
        return tuple(self.info["notes"])

    @property
    def cautions(self) -> tuple[str, ...]:
        """The notes that say why the numbers may mislead."""
        return tuple(self.info["cautions"])

    @property
    def norm(self) -> str:
        """The norm of the distances; several, joined by commas, if the learners differ in it."""
        return str(self.info["norm"])

    @classmethod
    def _table_names(cls) -> list[str]:
        return [member.name for member in fields(cls) if member.type is pd.DataFrame]

    @classmethod
    def _required_tables(cls) -> list[str]:
        """The tables that every folder of this kind has, since the first release."""
        no_default = {member.name for member in fields(cls) if member.default_factory is MISSING}
        return [name for name in cls._table_names() if name in no_default]

    @classmethod
    def _optional_tables(cls) -> list[str]:
        """The tables that joined the format later. They are stored only if they have rows."""
        return [name for name in cls._table_names() if name not in cls._required_tables()]

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study(Result):
    """What `measure` found. Each table is stored as the CSV file of its name.

    Attributes
    ----------
    parameters : DataFrame
        Each learner's settings and constants, at each size.
    pairs : DataFrame
        The distance and the other quantities of each sample and neighbour.
    samples : DataFrame
        The deviation and the risks of each sample.
    summary : DataFrame
        The mean, the 1 − δ quantile and the maximum of each quantity, with 95% intervals.
    rates : DataFrame
        The log-log slope of each quantity against n.
    checks : DataFrame
        The bound, the measurement and the verdict for each claim, learner and size.
    efron_stein : DataFrame
        A ratio of deviation to distance that cannot exceed 1, as a check on the study.
    witnesses : DataFrame
        The distance that each search for the worst case reached.
    failures : DataFrame
        The fits that failed, and why.
    parts : DataFrame
        Each pair's distance within each part of the norm.
    forecast : DataFrame
        What the distribution alone predicts for each quantity.
    ellipsoids : DataFrame
        The forecast ellipsoid of the fits, and the share of them that it holds.
    slack : DataFrame
        The five factors between Lemma 1 and the measurement.
    bound_terms : DataFrame
        The two terms of each bound on a gap.
    trajectories : DataFrame
        The distances along training.
    comparison : DataFrame
        Each learner's held-out risk, and how much its predictions change on retraining.
    info : dict
        The settings, the seed, the learners and the versions, as `study.json` stores them.
    extras : dict of str to DataFrame
        Tables of your own, from `save`.
    """

    _kind = "study"
    _required_learner_keys = ("loss", "randomised", "data")

    parameters: pd.DataFrame
    pairs: pd.DataFrame
    samples: pd.DataFrame
    summary: pd.DataFrame
    rates: pd.DataFrame
    checks: pd.DataFrame
    efron_stein: pd.DataFrame
    witnesses: pd.DataFrame
    failures: pd.DataFrame
    parts: pd.DataFrame = field(default_factory=partial(build_table, "parts", []))
    forecast: pd.DataFrame = field(default_factory=partial(build_table, "forecast", []))
    ellipsoids: pd.DataFrame = field(default_factory=partial(build_table, "ellipsoids", []))
    slack: pd.DataFrame = field(default_factory=partial(build_table, "slack", []))
    bound_terms: pd.DataFrame = field(default_factory=partial(build_table, "bound_terms", []))
    trajectories: pd.DataFrame = field(default_factory=partial(build_table, "trajectories", []))
    comparison: pd.DataFrame = field(default_factory=partial(build_table, "comparison", []))

    def to_latex(self) -> str:
        """The table of verdicts as a LaTeX `tabular`, which needs no package.

        Returns
        -------
        str
            A line for each bound or claim that applies, with your text escaped. It is empty if
            none applies.
        """
        return str(_report("latex").verdict_table(self))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Influence(Result):
    """What `influence` found. Each table is stored as the CSV file of its name.

    Attributes
    ----------
    rows : DataFrame
        The `distance`, `rank` and `held_out_loss` of each row or group, in the order of the data.
    coefficients : DataFrame
        Each row's effect on each coefficient: the full fit minus the changed fit.
    predictions : DataFrame
        Each prediction, and how it varies over the bootstrap.
    terms : DataFrame
        Each coefficient, with its standard error and what the bootstrap shows of it.
    examples : DataFrame
        The values of the leading rows.
    instability : DataFrame
        The points of the instability plots.
    flips : DataFrame
        The rows whose removal flips each term that was named in `flip`.
    selection : DataFrame
        For a sparse model, how stable its choice of terms is.
    explanations : DataFrame
        Each row's effect on the predictions that were named in `explain`.
    info : dict
        The settings, the seed, the learners and the versions, as `study.json` stores them.
    extras : dict of str to DataFrame
        Tables of your own, from `save`.
    """

    _kind = "influence"
    _required_settings = ("perturbation", "n")
    _required_learner_keys = ("outputs",)

    rows: pd.DataFrame
    coefficients: pd.DataFrame
    predictions: pd.DataFrame
    terms: pd.DataFrame = field(default_factory=partial(build_table, "terms", []))
    examples: pd.DataFrame = field(default_factory=partial(build_table, "examples", []))
    instability: pd.DataFrame = field(default_factory=partial(build_table, "instability", []))
    flips: pd.DataFrame = field(default_factory=partial(build_table, "flips", []))
    selection: pd.DataFrame = field(default_factory=partial(build_table, "selection", []))
    explanations: pd.DataFrame = field(default_factory=partial(build_table, "explanations", []))


RESULTS = {result_type._kind: result_type for result_type in Result.__subclasses__()}

# The names that a user's table may not have. Those of the optional tables are not among them, since
# they were free in the first release.
TABLE_NAMES = {name for result_type in RESULTS.values() for name in result_type._required_tables()}


def tables_of(result: Result) -> dict[str, pd.DataFrame]:
    return {name: getattr(result, name) for name in result._table_names()}
