"""The `cache` of `measure`: the fingerprints under which each cell's work is kept."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stabexp.analysis.measurands import OfPair
from stabexp.analysis.quantities import QUANTITIES
from stabexp.engine.design import Design
from stabexp.engine.plan import Cell
from stabexp.engine.study_job import StudyJob
from stabexp.engine.work_keys import WorkKeys
from stabexp.errors import InputError, Unsupported
from stabexp.execution import fingerprint
from stabexp.execution.checkpoints import Cache
from stabexp.workflows.output import content_of, environment
from stabexp.workflows.run_settings import StudySettings


class StudyCache(NamedTuple):
    store: Cache
    keys: WorkKeys


def check_cache(cache: object, out: str | os.PathLike[str] | None) -> Path | None:
    """The cache's folder, which need not exist yet."""
    if cache is None:
        return None
    if not isinstance(cache, str | os.PathLike) or not os.fspath(cache):
        raise InputError(f"cache must be the path of a folder, but it is {cache!r}.")
    folder = Path(cache).expanduser()
    if out is not None and folder.resolve().is_relative_to(Path(out).expanduser().resolve()):
        raise InputError(
            f"The cache {folder} lies in the output folder, which is for one result alone. "
            "Choose a folder outside it."
        )
    return folder


def with_free_quantities(job: StudyJob) -> StudyJob:
    """The job with the optional quantities that cost nothing, since a later claim may ask."""
    quantities = dict(job.quantities)
    for name in ("squared_distance", "mean_loss_change"):
        quantity = QUANTITIES[name]
        assert isinstance(quantity, OfPair)
        quantities[name] = quantity.function
    return replace(job, quantities=quantities)


def open_cache(
    folder: Path, design: Design, job: StudyJob, settings: StudySettings, seed: int
) -> StudyCache | Unsupported:
    """The cache for this study, or why it can have none."""
    unreadable = []

    def digest(value: object) -> str:
        found = fingerprint.of(value)
        if found.unreadable is not None:
            unreadable.append(found.unreadable)
        return found.digest

    # The trials, the other sizes, δ and a change no unit of work, and so are left out.
    shared = [environment(), seed, settings.pairs, settings.pilot, settings.holdout]
    shared += [settings.exact, settings.snapshots, settings.perturbation._record]
    shared += [design.norm, design.loss, design.points]
    shared_digest = digest(shared)
    sources = dict.fromkeys(design.sources.values())
    data_digests = {source: digest(content_of(source.whole)) for source in sources}

    def key_of(cell: Cell) -> str:
        estimators = design.estimators[cell.name][cell.n]
        of_cell = [cell.name, estimators, cell.problem, cell.points, data_digests[cell.source]]
        return digest([shared_digest, *of_cell])

    functions = {**job.quantities, **job.statistics}
    keys = WorkKeys(
        cells={(cell.name, cell.n): key_of(cell) for cell in job.cells},
        functions={name: digest([name, function]) for name, function in functions.items()},
    )
    if unreadable:
        return Unsupported(
            f"the study’s inputs hold an object of type {unreadable[0]!r}, in which a change "
            "cannot be detected. Create that object inside the function that uses it"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder} cannot be the cache's folder ({error.strerror}). Choose another."
        ) from None
    return StudyCache(Cache(folder, keys.cells.values()), keys)
