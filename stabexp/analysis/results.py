"""The result types. They are frozen, and keep the raw draws beside the summaries."""

import html
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, TypeVar

import pandas as pd

from stabexp._types import Array, Features
from stabexp.analysis import overview
from stabexp.analysis.remarks import incomparable
from stabexp.analysis.tables import STUDY_TABLES, study_table
from stabexp.errors import InputError

T = TypeVar("T")


def _safe_to_print(kind: type[T]) -> type[T]:
    patched: Any = kind
    plain = patched.__repr__
    patched.__repr__ = lambda self: overview.encodable(plain(self))
    return kind


@_safe_to_print
@dataclass(frozen=True, eq=False)
class Distances:
    """`distance[k]` ± `error[k]` for change k, in `norm`.

    The error is NaN where nothing certifies the solver. Both are NaN where a fit failed.
    `parts` has the distances within each named vector, if the norm is a function that gives such.
    """

    distance: Array
    error: Array
    norm: str
    notes: tuple[str, ...] = ()
    parts: Mapping[str, Array] = field(default_factory=dict)


@_safe_to_print
@dataclass(frozen=True, eq=False)
class Witness:
    """A sample whose fit moves by `distance` ± `error` when (x_new, y_new) replaces `row`.

    `learner` is an unfitted copy with the seeds that both fits used.
    """

    X: Features = field(repr=False)
    y: Array = field(repr=False)
    row: int
    x_new: Features = field(repr=False)
    y_new: Any
    distance: float
    error: float
    norm: str
    learner: Any = field(repr=False)
    notes: tuple[str, ...] = ()


@_safe_to_print
@dataclass(frozen=True, eq=False)
class Flip:
    """Without the positions `rows`, a real refit takes `term` from `before` to `after`.

    Their count is an upper limit on the fewest that would do. If no set was found, `rows` is None
    and `after` is where the search ended. `groups` names the removed groups, if there are any.
    """

    term: str
    rows: Array | None
    before: float
    after: float
    groups: Array | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """`info` is the content of `study.json`; `extras` are tables of the user's own."""

    _kind: ClassVar[str]  # as `study.json` names it
    _settings: ClassVar[tuple[str, ...]] = ()  # those that its page needs
    _facts: ClassVar[tuple[str, ...]] = ()  # what it records of a learner, beyond name and norm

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
        return [each.name for each in fields(cls) if each.type is pd.DataFrame]

    @classmethod
    def _later_tables(cls) -> list[str]:
        """Those that joined the format later. They have a default, and are stored only if used."""
        later = {each.name for each in fields(cls) if each.default_factory is not MISSING}
        return [name for name in cls._table_names() if name in later]

    def _overview(self) -> list[tuple[str, Any]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        blocks = [
            overview.printable(title) + ("" if table is None else f"\n{overview.as_text(table)}")
            for title, table in self._overview()
        ]
        blocks += [f"Caution: {overview.printable(caution)}" for caution in self.cautions]
        return overview.encodable("\n\n".join(blocks))

    def _repr_html_(self) -> str:
        blocks = [
            f"<p><b>{html.escape(title)}</b></p>"
            + ("" if table is None else table.to_html(index=False, border=0))
            for title, table in self._overview()
        ]
        blocks += [f"<p><b>Caution:</b> {html.escape(text)}</p>" for text in self.cautions]
        # The classes keep MathJax from reading a user's dollar signs as formulas.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study(Result):
    """What `measure` found. Each table is a DataFrame, stored as the CSV file of its name."""

    _kind, _facts = "study", ("loss", "randomised", "data")

    parameters: pd.DataFrame
    pairs: pd.DataFrame
    samples: pd.DataFrame
    summary: pd.DataFrame
    rates: pd.DataFrame
    checks: pd.DataFrame
    efron_stein: pd.DataFrame
    witnesses: pd.DataFrame
    failures: pd.DataFrame
    parts: pd.DataFrame = field(default_factory=partial(study_table, "parts", []))
    forecast: pd.DataFrame = field(default_factory=partial(study_table, "forecast", []))
    ellipsoids: pd.DataFrame = field(default_factory=partial(study_table, "ellipsoids", []))
    slack: pd.DataFrame = field(default_factory=partial(study_table, "slack", []))
    bound_terms: pd.DataFrame = field(default_factory=partial(study_table, "bound_terms", []))
    trajectories: pd.DataFrame = field(default_factory=partial(study_table, "trajectories", []))
    comparison: pd.DataFrame = field(default_factory=partial(study_table, "comparison", []))

    def _overview(self) -> list[tuple[str, Any]]:
        return overview.of_study(self)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Influence(Result):
    """What `influence` found. `rows` is in the order of the data; sort it by `rank`."""

    _kind, _facts, _settings = "influence", ("outputs",), ("perturbation",)

    rows: pd.DataFrame
    coefficients: pd.DataFrame
    predictions: pd.DataFrame
    terms: pd.DataFrame = field(default_factory=partial(study_table, "terms", []))
    examples: pd.DataFrame = field(default_factory=partial(study_table, "examples", []))
    instability: pd.DataFrame = field(default_factory=partial(study_table, "instability", []))
    flips: pd.DataFrame = field(default_factory=partial(study_table, "flips", []))

    def _overview(self) -> list[tuple[str, Any]]:
        return overview.of_influence(self)


RESULTS = {kind._kind: kind for kind in Result.__subclasses__()}
# A user's own table may have the name of a later one, since that was free in the first release.
TABLE_NAMES = {
    name for k in RESULTS.values() for name in {*k._table_names()} - {*k._later_tables()}
}


def tables_of(result: Result) -> dict[str, Any]:
    return {name: getattr(result, name) for name in result._table_names()}


def combine(studies: Mapping[str, Study]) -> Study:
    """Several studies as one, to save or to plot together. Each keeps its own verdicts.

    A study's only learner takes the study's label; several become "label, name".

    Parameters
    ----------
    studies : a dict from labels to results of `measure`.

    Returns
    -------
    A `Study`.

    Examples
    --------
    >>> import stabexp
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], trials=9)
    >>> stabexp.combine({"one": study, "two": study}).rates["learner"].unique().tolist()
    ['one', 'two']
    """
    if not isinstance(studies, Mapping) or not all(isinstance(s, Study) for s in studies.values()):
        raise InputError("combine takes a dict from labels to results of measure.")
    if not studies:
        raise InputError("combine needs at least one study.")
    tables: dict[str, list[Any]] = {name: [] for name in STUDY_TABLES}
    learners: dict[str, Any] = {}
    remarks: dict[str, list[str]] = {"notes": [], "cautions": []}
    for label, study in studies.items():
        own = study.info["learners"]
        names = {name: f"{label}, {name}" if len(own) > 1 else str(label) for name in own}
        if learners.keys() & names.values():
            raise InputError(f"The label {label!r} gives a learner a name twice. Change it.")
        for name, entry in own.items():
            path = [str(label), *entry["path"]] if len(own) > 1 else [str(label)]
            learners[names[name]] = entry | {"path": path}
        for name, parts in tables.items():
            table = getattr(study, name)
            parts.append(table.assign(learner=table["learner"].map(names)))
        for kind, texts in remarks.items():
            texts += [f"{label}: {text}" for text in study.info[kind]]
    for caution in incomparable(learners):
        if not any(caution in study.cautions for study in studies.values()):
            remarks = {kind: [*texts, caution] for kind, texts in remarks.items()}
    infos = [study.info for study in studies.values()]
    shared = infos[0]["settings"].items()
    info = {
        "settings": {k: v for k, v in shared if all(i["settings"].get(k) == v for i in infos)},
        "seed": infos[0]["seed"] if len({i["seed"] for i in infos}) == 1 else None,
        "norm": ", ".join(dict.fromkeys(entry["norm"] for entry in learners.values())),
        "data": None,
        "learners": learners,
        "parts": {
            str(label): {key: study.info[key] for key in ("settings", "seed", "data")}
            for label, study in studies.items()
        },
        "versions": infos[0]["versions"],
        "quantities": _joined_quantities(infos),
    }
    joined = {
        name: pd.concat([t for t in parts if len(t)] or parts[:1], ignore_index=True)
        for name, parts in tables.items()
    }
    return Study(info=info | remarks, extras=_joined_extras(studies), **joined)


def _joined_quantities(infos: list[Mapping[str, Any]]) -> dict[str, Any]:
    labels: dict[str, Any] = {}
    for name, label in (item for info in infos for item in info.get("quantities", {}).items()):
        if labels.setdefault(name, label) != label:
            raise InputError(
                f"Two different quantities are named {name!r}. Rename one, and measure it again."
            )
    return labels


def _joined_extras(studies: Mapping[str, Study]) -> dict[str, Any]:
    """Tables of one name are stacked, with the label of each one's study in the first column."""
    joined = {}
    for name in dict.fromkeys(name for study in studies.values() for name in study.extras):
        own = {str(k): study.extras[name] for k, study in studies.items() if name in study.extras}
        first = next(iter(own.values()))
        if len(own) == 1:
            joined[name] = first
            continue
        label = "study"
        while any(label in table for table in own.values()):
            label += "_"
        stacked = pd.concat(own, names=[label]).reset_index(level=0)
        counts_rows = all(
            isinstance(t.index, pd.RangeIndex) and not t.index.name for t in own.values()
        )
        joined[name] = stacked.reset_index(drop=True) if counts_rows else stacked
    return joined
