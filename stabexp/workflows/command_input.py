"""From a command's options to its input: the table, the learners, and the table's preparation."""

from typing import Any, NamedTuple

import numpy as np

from stabexp._types import Array, Estimator, LearnerLike
from stabexp.adapters import intake, settings, specs
from stabexp.data import rows
from stabexp.data.files.read import read_table
from stabexp.data.table import Table, looks_like_classes
from stabexp.errors import Caution, InputError
from stabexp.learners.linear import LinearModel
from stabexp.workflows.command_options import CommandOptions

# The default learner's λ. A ranking should describe a model that fits, while a study wants bounds
# that are not vacuous.
_LAM_FOR_INFLUENCE = 1e-4
_LAM_FOR_MEASURE = 1e-2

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

    has_classes = _has_classes(table.y)
    is_default = not requests[0].spec
    if is_default:
        learners = [_default_learner(options, requests[0], table)]
    else:
        learners = [
            specs.from_spec(spec, chosen, has_classes=has_classes) for spec, chosen in requests
        ]
    estimators = [intake.estimator_for(learner, len(table)) for learner in learners]
    notes = [_note_on_default(estimators[0], table.y)] if is_default else []

    preparation = options.prepare
    if preparation is None:
        is_built_in = is_default or isinstance(estimators[0], LinearModel)
        preparation = "encode" if options.is_influence and not is_built_in else "standardize"
        if preparation == "standardize" and options.has_outside_learner:
            notes.append(Caution(_SCALING_CAUTION))
    prepared = _prepared(table, preparation, estimators)
    prepared.notes = (*prepared.notes, *notes)
    return CommandInput(_named(requests, learners), prepared)


def _has_classes(y: Array) -> bool:
    """Whether the target is text, or one column of two numbers that look like labels."""
    if not rows.is_numeric(y):
        return True
    return y.ndim == 1 and len(np.unique(y)) == 2 and looks_like_classes(y)


def _default_learner(options: CommandOptions, request: _Request, table: Table) -> LearnerLike:
    classes = max(len(np.unique(table.y)), 2) if _has_classes(table.y) else 0
    learner: LearnerLike = specs.suited(
        request.settings,
        lam=_LAM_FOR_INFLUENCE if options.is_influence else _LAM_FOR_MEASURE,
        classes=classes,
        outputs=table.y[0].size,
        weighted=table._weights is not None,
    )
    return learner


def _note_on_default(estimator: Estimator, y: Array) -> str:
    has_classes = _has_classes(y)
    kind = f"{len(np.unique(y))} classes" if has_classes else "numbers"
    note = f"The target holds {kind}, so the learner is {settings.describe(estimator)}."
    if not has_classes and looks_like_classes(y):
        note += " If its values are classes, pass its name to --categorical."
    return note


def _prepared(table: Table, preparation: str, estimators: list[Estimator]) -> Table:
    """The table after the `preparation`, which is a choice of --prepare."""
    if preparation == "none":
        return table
    if preparation == "encode":
        return table.encoded()
    roles = {intake.declared_role(estimator) for estimator in estimators}
    if None in roles:  # then the target's own values decide whether it is scaled
        return table.standardized(scale_target=None)
    return table.standardized(scale_target=rows.is_numeric(table.y) and roles == {"regressor"})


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
