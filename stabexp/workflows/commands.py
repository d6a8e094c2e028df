"""What each command of the command line does with its parsed options."""

import contextlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import joblib

from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.results import Influence, Result, Study
from stabexp.data import rows
from stabexp.data.perturbations import as_perturbation
from stabexp.data.table import Table
from stabexp.errors import InputError, RunError
from stabexp.execution import cluster, progress
from stabexp.execution.runner import WorkersIfNeeded
from stabexp.report import store
from stabexp.report.folder import Folder
from stabexp.report.words import printable
from stabexp.workflows import gates
from stabexp.workflows.command_input import CommandInput, make_input, named_rows, read_file
from stabexp.workflows.command_options import CommandOptions, MeasureOptions
from stabexp.workflows.influence import influence
from stabexp.workflows.measure import measure

_MOST_DEFAULT_JOBS = 8
_LONGEST_FOLDER_NAME = 120


class _SharedKeywords(TypedDict):
    """The keywords that `measure` and `influence` both take."""

    norm: str | float
    exact: bool | None
    rng: int
    n_jobs: int
    out: Path
    overwrite: bool
    progress: bool | None
    figures: list[str] | None
    command: str


def index(folder: str) -> None:
    """`stabexp index`."""
    from stabexp.report.index import write_index

    write_index(Path(folder), on_missing=lambda line: print(printable(line), file=sys.stderr))
    print(f"Wrote {Path(folder, 'index.html')}")


def report(folder: str) -> None:
    """`stabexp report`."""
    print(_summary(store.redraw(folder), Path(folder)))


def run(options: CommandOptions) -> list[str]:
    """`stabexp measure` or `stabexp influence`. Returns a line for each limit that is exceeded."""
    limits = gates.parse(options.fail_above, "influence" if options.is_influence else "measure")
    table_as_read = read_file(options)
    command_input = make_input(options, table_as_read)
    out = Path(options.out) if options.out else _new_folder(options)
    shared = _shared_keywords(options, out)

    address = options.scheduler
    result: Study | Influence
    connection = cluster.connected(address) if address else contextlib.nullcontext()
    try:
        with connection, progress.messages_anywhere():
            if isinstance(options.workflow, MeasureOptions):
                result = _measure(command_input, options.workflow, limits, shared)
            else:
                [learner] = command_input.learners.values()
                keywords = options.workflow.keywords()
                if options.workflow.explain:
                    keywords["explain"] = named_rows(command_input.table, options.workflow.explain)
                result = influence(learner, command_input.table, **keywords, **shared)
    except RunError as error:
        if error.__cause__ and _may_need_its_text(options, table_as_read):
            raise RunError(f"{error} If it encodes text itself, pass --prepare none.") from None
        raise
    if not options.quiet:
        print(_summary(result, out))
    return list(gates.exceeded(result, limits))


def _shared_keywords(options: CommandOptions, out: Path) -> _SharedKeywords:
    jobs = options.jobs
    if jobs is None:
        jobs = WorkersIfNeeded(min(joblib.cpu_count(), _MOST_DEFAULT_JOBS))
    return _SharedKeywords(
        norm=options.norm,
        exact=options.exact,
        rng=options.seed,
        n_jobs=jobs,
        out=out,
        overwrite=options.overwrite,
        progress=False if options.quiet else None,
        figures=options.figures,
        command=options.command_line,
    )


def _measure(
    command_input: CommandInput,
    options: MeasureOptions,
    limits: Sequence[gates.Limit],
    shared: _SharedKeywords,
) -> Study:
    learners, table = command_input
    keywords = options.keywords()
    k = keywords.pop("k", 1)
    perturbation_name = options.perturbation if options.perturbation else "replace"
    keywords["perturbation"] = as_perturbation(perturbation_name, k)

    quantities = keywords.setdefault("quantities", [])
    quantities += [limit.quantity for limit in limits if limit.quantity in QUANTITIES]
    if table is not None:  # an analyst thinks in predictions, whatever the norm
        quantities.append("prediction_change")

    if len(learners) > 1:
        return measure(learners, table, **keywords, **shared)
    [learner] = learners.values()  # alone, it goes by the name of its class
    return measure(learner, table, **keywords, **shared)


def _may_need_its_text(options: CommandOptions, table_as_read: Table | None) -> bool:
    """Whether an outside learner got text columns in encoded form, without asking for that."""
    if table_as_read is None or options.prepare is not None:
        return False
    return options.has_outside_learner and not rows.is_numeric(table_as_read.X)


def _new_folder(options: CommandOptions) -> Path:
    """A name in the working folder that holds nothing yet, or only a run to resume."""
    assert options.file is not None
    assert options.reading.target is not None
    words = [Path(options.file).stem, *options.reading.target, "influence"]
    name = re.sub(r"[^\w-]+", "_", "-".join(words))[-_LONGEST_FOLDER_NAME:]
    path = Path(name)
    number = 1
    while not _is_free(path, options.overwrite):
        number += 1
        path = Path(f"{name}-{number}")
    return path


def _is_free(path: Path, overwrite: bool) -> bool:
    try:
        Folder(path).check(overwrite)
    except InputError:
        return False
    return True


def _summary(result: Result, folder: Path) -> str:
    """The result's own text, the notes that it does not show, and the page's path."""
    other_notes = [note for note in result.notes if note not in result.cautions]
    shared = _without_repeats(other_notes, list(result.info["learners"]))
    notes = "".join(f"- {printable(note)}\n" for note in shared)
    return f"{result}\n\n{notes}\nOpen {folder / 'report.html'}"


def _without_repeats(notes: list[str], learners: list[str]) -> list[str]:
    """A note that every learner has is given once, without their names."""
    merged = []
    for note in notes:
        texts = [note.removeprefix(f"{name}: ") for name in learners]
        shared = [text for text in texts if all(f"{name}: {text}" in notes for name in learners)]
        merged.append(shared[0] if shared else note)
    return list(dict.fromkeys(merged))
