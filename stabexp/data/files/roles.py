"""The roles that the user's options give to columns, such as target or group."""

from dataclasses import dataclass

from stabexp.data.files.cells import Column
from stabexp.data.files.header import resolve_name
from stabexp.data.files.phrases import show
from stabexp.data.options import option
from stabexp.errors import InputError

# Pairs of options that cannot name the same column.
_EXCLUSIVE_OPTIONS = (
    ("target", "drop"),
    ("target", "id"),
    ("categorical", "drop"),
    ("target", "group"),
    ("target", "cluster"),
    ("target", "weight"),
    ("group", "weight"),
    ("cluster", "weight"),
    ("weight", "drop"),
    ("weight", "categorical"),
)


@dataclass(frozen=True)
class Roles:
    """The columns that the user named, under the file's own names."""

    targets: list[str]
    id: str | None
    drop: list[str]
    categorical: list[str]
    group: str | None
    cluster: str | None
    weight: str | None

    @property
    def required(self) -> list[str]:
        """The targets and the weight: they are not features, and no guess may leave them out."""
        if self.weight is None:
            return self.targets
        return [*self.targets, self.weight]

    def must_keep(self, name: str) -> bool:
        return name in self.required or name in self.categorical


def resolve_roles(
    columns: list[Column], requested_names: dict[str, list[str]], notes: list[str]
) -> Roles:
    """Find the columns that the user means. `requested_names` maps each option to its names."""
    file_names = [column.name for column in columns]
    names: dict[str, list[str]] = {}
    for keyword, requested in requested_names.items():
        resolved = [resolve_name(name, file_names, keyword, notes) for name in requested]
        names[keyword] = list(dict.fromkeys(resolved))
    for first, second in _EXCLUSIVE_OPTIONS:
        shared = [name for name in names[first] if name in names[second]]
        if shared:
            raise InputError(
                f"Column {show(shared[0])} is given to {option(first)} and to {option(second)}. "
                "Choose one."
            )
    return Roles(
        targets=names["target"],
        id=_first_or_none(names["id"]),
        drop=names["drop"],
        categorical=names["categorical"],
        group=_first_or_none(names["group"]),
        cluster=_first_or_none(names["cluster"]),
        weight=_first_or_none(names["weight"]),
    )


def _first_or_none(names: list[str]) -> str | None:
    return names[0] if names else None
