"""What each command of the command line does with its parsed options."""

import contextlib
import itertools
import re
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from stabexp.adapters import intake, settings, specs
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.results import Result
from stabexp.data import rows
from stabexp.data.files.read import read_table
from stabexp.data.perturbations import as_perturbation
from stabexp.data.table import Table, looks_like_classes
from stabexp.errors import Caution, InputError, RunError
from stabexp.execution import cluster
from stabexp.learners.linear import LinearModel
from stabexp.report import store
from stabexp.report.folder import Folder
from stabexp.report.presenters import presenter_of
from stabexp.report.words import printable
from stabexp.workflows import gates
from stabexp.workflows.influence import influence
from stabexp.workflows.measure import measure

Options = dict[str, Any]
_READING = (
    "target id drop categorical missing delimiter decimal encoding header_line date_order sheet "
    "group weight"
)
_STUDY = "sizes trials pairs delta a loss pilot search quantities snapshots holdout"
_RANKING = "perturbation rows draws resamples threshold flip"
_SCALING = (
    "The columns were scaled so that the theory applies. That changes what a penalty, a kernel's "
    "width or a step size means, so the learner may look more stable than on your own columns, or "
    "even constant. To keep their units, pass --prepare encode."
)


def run(options: Options, command: str) -> list[str]:
    """Do the work and print its summary. Returns a line for each limit that it exceeds."""
    if options["command"] == "index":
        from stabexp.report.index import write_index

        write_index(Path(options["folder"]))
        print(f"Wrote {Path(options['folder'], 'index.html')}")
        return []
    if options["command"] == "report":
        print(_summary(store.redraw(options["folder"]), Path(options["folder"])))
        return []

    limits = gates.parse(options["fail_above"] or (), options["command"])
    read = _read(options)
    learner, table = _learners_and_table(options, read)
    out = Path(options["out"] or _new_folder(options))
    jobs = min(joblib.cpu_count(), 8) if options["jobs"] is None else options["jobs"]
    shared: Options = {
        "rng": options["seed"],
        "n_jobs": jobs,
        "out": out,
        "progress": not options["quiet"],
        "command": command,
        **_given(options, "norm overwrite figures exact"),
    }
    address = options["scheduler"]
    try:
        with cluster.connected(address) if address else contextlib.nullcontext():
            result: Result
            if options["command"] == "measure":
                asked = [*(options["quantities"] or ()), *(n for n, _ in limits if n in QUANTITIES)]
                # An analyst thinks in predictions, whatever the norm.
                options["quantities"] = asked if table is None else [*asked, "prediction_change"]
                k = 1 if options["k"] is None else options["k"]
                change = as_perturbation(options["perturbation"] or "replace", k)
                result = measure(
                    learner, table, perturbation=change, **_given(options, _STUDY), **shared
                )
            else:
                result = influence(learner, table, **_given(options, _RANKING), **shared)
    except RunError as error:
        encoded = read is not None and options["prepare"] is None and not rows.is_numeric(read.X)
        if error.__cause__ and encoded and _any_outside(options):
            raise RunError(f"{error} If it encodes text itself, pass --prepare none.") from None
        raise
    if not options["quiet"]:
        print(_summary(result, out))
    return list(gates.exceeded(result, limits))


def _given(options: Options, names: str) -> Options:
    return {name: options[name] for name in names.split() if options.get(name) is not None}


def _read(options: Options) -> Table | None:
    reading = _given(options, _READING)
    if options["file"] is None:
        if unused := [*reading, *_given(options, "prepare")]:
            flag = unused[0].replace("_", "-")
            raise InputError(f"--{flag} is about a file. Name the FILE, or leave the flag out.")
        return None
    if "target" not in reading:
        raise InputError("A file needs --target COL: the column to predict.")
    if len(reading["target"]) == 1:
        reading["target"] = reading["target"][0]
    return read_table(options["file"], **reading)


def _learners_and_table(options: Options, table: Table | None) -> tuple[Any, Table | None]:
    asked = [
        (spec, specs.parse_settings(chosen)) for spec, chosen in options["learners"] or [(None, [])]
    ]
    ranks = options["command"] == "influence"
    if ranks and len(asked) > 1:
        raise InputError("influence takes one --learner. Run it once for each, or use measure.")
    if table is None:
        return _named(
            asked, [specs.from_spec(s or "ridge", c, has_classes=None) for s, c in asked]
        ), None
    y, notes = table.y, list[str]()
    distinct = len(np.unique(y))
    has_classes = not rows.is_numeric(y) or (
        distinct == 2 and y.ndim == 1 and looks_like_classes(y)
    )
    if asked[0][0]:
        learners = [
            specs.from_spec(spec, chosen, has_classes=has_classes) for spec, chosen in asked
        ]
    else:
        # A ranking should describe a model that fits; a study wants bounds that are not vacuous.
        lam, classes = 1e-4 if ranks else 1e-2, max(distinct, 2) * has_classes
        weighted = table._weights is not None
        learners = [
            specs.suited(
                asked[0][1], lam=lam, classes=classes, outputs=y[0].size, weighted=weighted
            )
        ]
    estimators = [intake.estimator_for(learner, len(table)) for learner in learners]
    if not asked[0][0]:
        kind = f"{distinct} classes" if has_classes else "numbers"
        notes.append(
            f"The target holds {kind}, so the learner is {settings.describe(estimators[0])}."
        )
        if not has_classes and looks_like_classes(y):
            notes[-1] += " If its values are classes, pass its name to --categorical."
    as_given = ranks and asked[0][0] and not isinstance(estimators[0], LinearModel)
    prepare = options["prepare"] or ("encode" if as_given else "standardize")
    if prepare == "standardize":
        roles = set(map(intake.declared_role, estimators))
        scale = rows.is_numeric(y) and roles == {"regressor"}
        table = table.standardized(scale_target=None if None in roles else scale)
        if not options["prepare"] and _any_outside(options):
            notes.append(Caution(_SCALING))
    elif prepare == "encode":
        table = table.encoded()
    table.notes = (*table.notes, *notes)
    return _named(asked, learners), table


def _any_outside(options: Options) -> bool:
    return any(":" in (spec or "") for spec, _ in options["learners"])


def _named(asked: list[tuple[str, Options]], learners: list[Any]) -> Any:
    """Several learners go by what was typed for each."""
    if len(learners) == 1:
        return learners[0]
    short = [spec.rpartition(":")[2] for spec, _ in asked]
    for heads in (short, [spec for spec, _ in asked]):
        names = [
            " ".join([head, *(f"{name}={value}" for name, value in chosen.items())])
            for head, (_, chosen) in zip(heads, asked, strict=True)
        ]
        if len(set(names)) == len(names):
            return dict(zip(names, learners, strict=True))
    raise InputError("The same learner is given twice. Put each --set after its own --learner.")


def _new_folder(options: Options) -> Path:
    """A name in the working folder that holds nothing yet, or only a run to resume."""
    words = [Path(options["file"]).stem, *options["target"], "influence"]
    name = re.sub(r"[^\w-]+", "_", "-".join(words))[-120:]
    for number in itertools.count(1):
        path = Path(name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(InputError):
            Folder(path).check(options["overwrite"])
            return path
    raise AssertionError


def _summary(result: Result, folder: Path) -> str:
    notes = "".join(f"- {printable(n)}\n" for n in result.notes if n not in result.cautions)
    answer = "".join(f"{printable(line)}\n" for line in presenter_of(result).answer())
    return f"{answer}\n{result!r}\n\n{notes}\nOpen {folder / 'report.html'}"
