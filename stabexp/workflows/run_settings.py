"""The checked settings of `measure` and `influence`, and how a result records them.

`recorded()` gives the entry "settings" of `study.json`, whose keys keep their order from release
to release. That entry is also part of the key under which an interrupted run resumes, so a new
setting that changes any number must be recorded there.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from stabexp.data.perturbations import Perturbation, Replace
from stabexp.errors import InputError
from stabexp.norms.choice import NormChoice, norm_setting


@dataclass(frozen=True, kw_only=True)
class StudySettings:
    """The arguments of `measure` that have these names. Raises InputError if they conflict."""

    sizes: list[int]  # in ascending order
    trials: int
    pairs: int
    norm: NormChoice
    delta: float
    a: float
    pilot: int | None
    search: int
    perturbation: Perturbation
    holdout: float | None
    exact: bool | None
    snapshots: int

    def __post_init__(self) -> None:
        perturbation = self.perturbation
        perturbation._check(self.sizes[0])
        if self.search and perturbation != Replace():
            raise InputError(
                f"The search looks for the worst single replacement, but the study is about "
                f"{perturbation._phrase}. Leave search out, or use perturbation='replace'."
            )
        if self.snapshots and perturbation._not_a_redraw:
            raise InputError(
                f"Twins share their steps only under replacement, but the study is about "
                f"{perturbation._phrase}. Leave snapshots out, or use perturbation='replace'."
            )

    def recorded(self) -> dict[str, object]:
        always: dict[str, object] = {
            "sizes": self.sizes,
            "trials": self.trials,
            "pairs": self.pairs,
            "norm": norm_setting(self.norm),
            "delta": self.delta,
            "a": self.a,
            "pilot": self.pilot,
            "search": self.search,
            **self.perturbation._record,
        }
        if_used = {
            "holdout": self.holdout,
            "exact": self.exact,
            "snapshots": self.snapshots if self.snapshots else None,
        }
        return always | _without_none(if_used)


@dataclass(frozen=True, kw_only=True)
class InfluenceSettings:
    """The settings of `influence`, with its defaults resolved for the table at hand."""

    perturbation: Perturbation
    norm: NormChoice
    draws: int  # the neighbours of each ranked row or group
    resamples: int
    n: int  # the number of rows in the table
    ranked_count: int  # the number of rows or groups that are ranked
    threshold: float | None
    group_count: int | None
    cluster_count: int | None
    is_weighted: bool
    exact: bool | str | None  # "converged" where the minimiser is measured by default
    point_count: int | None  # the number of points, if the user gave any
    bags: int | None  # the size of the pool of bags, if one answers the removals

    def recorded(self) -> dict[str, object]:
        always: dict[str, object] = {
            "perturbation": self.perturbation._name,
            "norm": norm_setting(self.norm),
            "draws": self.draws,
            "resamples": self.resamples,
            "n": self.n,
            "rows": self.ranked_count,
        }
        if_used = {
            "threshold": self.threshold,
            "groups": self.group_count,
            "clusters": self.cluster_count,
            "weighted": True if self.is_weighted else None,
            "exact": self.exact,
            "points": self.point_count,
            "bags": self.bags,
        }
        return always | _without_none(if_used)


def _without_none(entries: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in entries.items() if value is not None}
