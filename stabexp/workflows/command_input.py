"""From a command's options to its input: the table, the learners, and the table's preparation."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stabexp._types import Estimator, LearnerLike
from stabexp.adapters import intake, presets, specs
from stabexp.adapters.presets import holds_classes
from stabexp.analysis.ranking import storable_labels
from stabexp.data import rows
from stabexp.data.files.read import read_table
from stabexp.data.table import Table
from stabexp.errors import Caution, InputError
from stabexp.learners.linear import LinearModel
from stabexp.workflows.command_options import CommandOptions
from stabexp.workflows.default_learner import default_learner
from stabexp.workflows.penalty_cautions import on_penalty

_SCALING_CAUTION = (
    "The columns were scaled so that the theory applies. That changes what a penalty, a kernel's "
    "width or a step size means, so the learner may look more stable than on your own columns, or "
    "even constant. To keep their units, pass --prepare encode."
)


class _Request(NamedTuple):
    """A learner as the command line asks for it."""

    spec: str  # empty for the default learner
    settings: dict[str, Any]  # the values of its --set flags


class CommandInput(NamedTuple):
    learners: dict[str, LearnerLike]  # by what was typed for each
    table: Table | None  # prepared for those learners; None if there is no file


def read_file(options: CommandOptions) -> Table | None:
    """The table as the file holds it, or None if the command names no file."""
    keywords = options.reading.keywords()
    if options.file is None:
        file_flags = list(keywords)
        if options.prepare is not None:
            file_flags.append("prepare")
        if file_flags:
            flag = file_flags[0].replace("_", "-")
            raise InputError(f"--{flag} is about a file. Name the FILE, or leave the flag out.")
        return None
    targets = options.reading.target
    if targets is None:
        raise InputError("A file needs --target COL: the column to predict.")
    if len(targets) == 1:
        keywords["target"] = targets[0]
    return read_table(options.file, **keywords)


def make_input(options: CommandOptions, table: Table | None) -> CommandInput:
    """Make the learners, and prepare the `table` from `read_file` for them."""
    requests = [
        _Request("" if spec is None else spec, specs.parse_settings(assignments))
        for spec, assignments in options.learners
    ]
    if options.is_influence and len(requests) > 1:
        raise InputError("influence takes one --learner. Run it once for each, or use measure.")
    if table is None:
        learners = [
            specs.from_spec(spec if spec else "ridge", chosen, has_classes=None)
            for spec, chosen in requests
        ]
        return CommandInput(_named(requests, learners), None)

    has_classes = holds_classes(table.y)
    is_default = not requests[0].spec
    notes: list[str] = []
    makers: list[Callable[[specs.Settings], LearnerLike]]
    if is_default:
        default = default_learner(table, requests[0].settings, for_influence=options.is_influence)
        makers = [default.make]
        notes += default.notes
    else:
        makers = [partial(specs.from_spec, spec, has_classes=has_classes) for spec, _ in requests]
    learners = [make(request.settings) for make, request in zip(makers, requests, strict=True)]
    estimators = [intake.estimator_for(learner, len(table)) for learner in learners]
    lams = (
        [default.lam]
        if is_default
        else [
            _lam_of_preset(request, estimator)
            for request, estimator in zip(requests, estimators, strict=True)
        ]
    )

    preparation = options.prepare
    if preparation is None:
        needs_scaling = isinstance(estimators[0], LinearModel) or (
            is_default and default.needs_scaling
        )
        preparation = "encode" if options.is_influence and not needs_scaling else "standardize"
        if preparation == "standardize" and options.has_outside_learner:
            notes.append(Caution(_SCALING_CAUTION))
    prepared = _prepared(table, preparation, estimators)
    named = _named(requests, learners)
    for name, make, request, lam in zip(named, makers, requests, lams, strict=True):
        if lam:
            subject = f"{name}: " if len(named) > 1 else ""
            cautions = on_penalty(prepared, make, request.settings, lam)
            notes += [Caution(subject + caution) for caution in cautions]
    prepared.notes = (*prepared.notes, *notes)
    return CommandInput(named, prepared)


def named_rows(table: Table | None, names: list[str]) -> Table:
    """The rows that --explain names, as the learner gets them."""
    assert table is not None
    row_names = storable_labels(table.row_names).astype(str)
    positions = []
    for name in dict.fromkeys(names):
        matches = np.flatnonzero(row_names == name)
        if not matches.size:
            raise InputError(
                f"--explain names the row {name!r}, but no row has that name. The first row is "
                f"named {str(row_names[0])!r}; --id COL chooses the column of the names."
            )
        positions += matches.tolist()
    return table._part(np.array(positions))


def _lam_of_preset(request: _Request, estimator: Estimator) -> float:
    """The weight of a preset's penalty. A learner from outside is the user's own affair."""
    return float(getattr(estimator, "lam", 0)) if request.spec in presets.NAMES else 0.0


def _prepared(table: Table, preparation: str, estimators: list[Estimator]) -> Table:
    """The table after the `preparation`, which is a choice of --prepare."""
    if preparation == "none":
        return _with_nan_for_missing_text(table)
    if preparation == "encode":
        return table.encoded()
    roles = {intake.declared_role(estimator) for estimator in estimators}
    if None in roles:  # then the target's own values decide whether it is scaled
        return table.standardized(scale_target=None)
    return table.standardized(scale_target=rows.is_numeric(table.y) and roles == {"regressor"})


def _with_nan_for_missing_text(table: Table) -> Table:
    """As pandas reads a file. A `SimpleImputer` would take None for a category, and not fill it."""
    if not isinstance(table.X, pd.DataFrame):
        return table
    X = table.X.copy()
    for name in X.columns[X.dtypes.map(pd.api.types.is_object_dtype)]:
        X.loc[X[name].isna(), name] = np.nan
    converted = copy.copy(table)
    converted.X = X
    return converted


def _named(requests: list[_Request], learners: list[LearnerLike]) -> dict[str, LearnerLike]:
    """Name each learner by what was typed, with its module only if the names would be equal."""
    if len(learners) == 1:
        return {requests[0].spec: learners[0]}
    short_names = []
    full_names = []
    for spec, chosen in requests:
        assignments = [f"{name}={value}" for name, value in chosen.items()]
        _, _, without_module = spec.rpartition(":")
        short_names.append(" ".join([without_module, *assignments]))
        full_names.append(" ".join([spec, *assignments]))
    for names in (short_names, full_names):
        if len(set(names)) == len(names):
            return dict(zip(names, learners, strict=True))
    raise InputError("The same learner is given twice. Put each --set after its own --learner.")
