"""The curves of a study along x, each under a name that tells it from the others."""

from os.path import commonprefix
from typing import Any

from stabexp.analysis.results import Study
from stabexp.analysis.sweeps import DERIVED, Curve, Point, distinct, facts_of, sweeps
from stabexp.report import words


def curves(study: Study, x: str) -> list[Curve]:
    groups = sweeps(study, x)
    labels = [group[0].learner for group in groups] if x == "n" else _labels(groups, x)
    return [Curve(study, label, x, group) for label, group in zip(labels, groups, strict=True)]


def _labels(groups: list[list[Point]], x: str) -> list[str]:
    """What the learners' names share if that is enough, or else the settings that differ."""

    def shared(group: list[Point]) -> list[str]:
        paths = [point.about["path"] for point in group]
        opening = commonprefix([point.learner for point in group])  # noqa: RUF071  (no paths)
        phrase = opening.rpartition(", ")[0].splitlines()
        return [label for label in paths[0] if all(label in path for path in paths)] or phrase

    def size(group: list[Point]) -> str:
        return f"n = {group[0].n:,}"

    named = [", ".join([*shared(group), size(group)]) for group in groups]
    if len(set(named)) == len(named) and all(map(shared, groups)):
        return named
    fixed = [
        facts_of(group[0], x)
        | {k: v for k, v in group[0].values.items() if distinct(group, k) == 1}
        for group in groups
    ]
    names = [k for k in dict.fromkeys(k for f in fixed for k in f) if k not in (*DERIVED, "n", x)]
    telling: list[str] = []
    for name in sorted(names, key=lambda name: {"loss": 0, "learner": 2, "data": 3}.get(name, 1)):
        before, after = (
            {tuple(f.get(k) for k in ("n", *keys)) for f in fixed}
            for keys in (telling, [*telling, name])
        )
        if len(after) > len(before):
            telling.append(name)
    labels = [
        ", ".join([*(_phrase(k, facts[k]) for k in telling if k in facts), size(group)])
        if telling
        else f"{facts['learner']}, {size(group)}"
        for facts, group in zip(fixed, groups, strict=True)
    ]
    return [
        label if labels.count(label) == 1 else f"{label} ({group[0].learner})"
        for label, group in zip(labels, groups, strict=True)
    ]


def _phrase(name: str, value: Any) -> str:
    if not isinstance(value, str):
        return f"{words.symbol(name)} = {words.number(value, 6)}"
    if name in ("learner", "data", "change"):
        return value
    return words.norm(value) if name == "norm" else f"{value} {name}"
