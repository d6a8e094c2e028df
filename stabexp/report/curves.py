"""The curves of a study along x, each with a label that tells it from the others."""

from os.path import commonprefix
from typing import TypeAlias

from stabexp.analysis.results import Study
from stabexp.analysis.sweeps import DERIVED, Curve, Point, distinct, facts_of, sweeps
from stabexp.report import words

Settings: TypeAlias = dict[str, str | float]

# The order in which settings are tried for a label. The learner and the data have long names.
_PRIORITY = {"loss": 0, "learner": 2, "data": 3}
_DEFAULT_PRIORITY = 1


def curves(study: Study, x: str) -> list[Curve]:
    groups = sweeps(study, x)
    labels = _labels(groups, x)
    return [Curve(study, label, x, group) for label, group in zip(labels, groups, strict=True)]


def _labels(groups: list[list[Point]], x: str) -> list[str]:
    """Label each group of points by its learners' names if that is enough, or else by settings."""
    if x == "n":
        return [group[0].learner for group in groups]
    shared_parts = [_shared_name_parts(group) for group in groups]
    labels = [_label(parts, group) for parts, group in zip(shared_parts, groups, strict=True)]
    if all(shared_parts) and len(set(labels)) == len(labels):
        return labels
    return _labels_from_settings(groups, x)


def _label(phrases: list[str], group: list[Point]) -> str:
    return ", ".join([*phrases, f"n = {group[0].n:,}"])


def _shared_name_parts(group: list[Point]) -> list[str]:
    """The labels that all the learners' names contain, or else the names' opening up to a comma."""
    paths = [point.learner_info["path"] for point in group]
    shared_labels = [label for label in paths[0] if all(label in path for path in paths)]
    if shared_labels:
        return shared_labels
    opening = commonprefix([point.learner for point in group])  # noqa: RUF071  (no paths)
    up_to_last_comma, _, _ = opening.rpartition(", ")
    return up_to_last_comma.splitlines()


def _labels_from_settings(groups: list[list[Point]], x: str) -> list[str]:
    settings_of_curves = [_constant_settings(group, x) for group in groups]
    names = _distinguishing_settings(settings_of_curves, x)
    if not names:
        names = ["learner"]
    labels = []
    for settings, group in zip(settings_of_curves, groups, strict=True):
        phrases = [_phrase(name, settings[name]) for name in names if name in settings]
        labels.append(_label(phrases, group))
    return [
        label if labels.count(label) == 1 else f"{label} ({group[0].learner})"
        for label, group in zip(labels, groups, strict=True)
    ]


def _constant_settings(group: list[Point], x: str) -> Settings:
    """The settings that are the same at all the points of one curve."""
    first = group[0]
    constant = {name: value for name, value in first.values.items() if distinct(group, name) == 1}
    return facts_of(first, x) | constant


def _distinguishing_settings(settings_of_curves: list[Settings], x: str) -> list[str]:
    """Choose greedily the settings that, together with n, tell the most curves apart."""

    def count_distinct(names: list[str]) -> int:
        return len({tuple(map(settings.get, ["n", *names])) for settings in settings_of_curves})

    all_names = dict.fromkeys(name for settings in settings_of_curves for name in settings)
    candidates = [name for name in all_names if name not in (*DERIVED, "n", x)]
    candidates.sort(key=lambda name: _PRIORITY.get(name, _DEFAULT_PRIORITY))
    chosen: list[str] = []
    for name in candidates:
        if count_distinct([*chosen, name]) > count_distinct(chosen):
            chosen.append(name)
    return chosen


def _phrase(name: str, value: str | float) -> str:
    if not isinstance(value, str):
        return f"{words.symbol(name)} = {words.number(value, 6)}"
    if name in ("learner", "data", "change"):
        return value
    if name == "norm":
        return words.norm(value)
    return f"{value} {name}"
