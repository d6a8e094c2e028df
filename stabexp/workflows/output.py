"""What the workflows share: the output folder, the record of a run, and its warnings."""

import os
import platform
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from importlib import metadata
from typing import Any, TypeVar

import sklearn

from stabexp._version import __version__
from stabexp.adapters.settings import describe
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Result
from stabexp.data.table import Table
from stabexp.engine.source import Distribution
from stabexp.errors import StabilityWarning
from stabexp.execution import fingerprint
from stabexp.execution.checkpoints import Cache, Checkpoints
from stabexp.execution.runner import Runner
from stabexp.report import store
from stabexp.report.folder import Folder
from stabexp.workflows.run_settings import InfluenceSettings, StudySettings

R = TypeVar("R", bound=Result)

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "pandas", "numba", "joblib", "matplotlib")


@cache
def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"stabexp": __version__, "python": platform.python_version(), **libraries}


def environment() -> list[object]:
    """What decides a run's numbers beyond its inputs: the code, the libraries and their setup."""
    return [_versions(), sklearn.get_config(), fingerprint.package_digest()]


def describe_run(
    distributions: Sequence[Distribution], seed: int, settings: StudySettings | InfluenceSettings
) -> dict[str, Any]:
    """The first entries of a result's `info`, which `study.json` stores.

    There are several `distributions` where the data is a function of n.
    """
    names = list(dict.fromkeys(describe(distribution) for distribution in distributions))
    name = names[0] if len(names) == 1 else f"from {names[0]} to {names[-1]}, by n"
    contents = [content_of(distribution) for distribution in distributions]
    digest = fingerprint.digest(contents[0] if len(contents) == 1 else contents)
    return {
        "settings": settings.recorded(),
        "seed": seed,
        "data": {"name": name, "fingerprint": digest},
        "versions": dict(_versions()),
    }


def content_of(distribution: Distribution) -> object:
    """What decides the draws. A table also caches its bounds, which must not count."""
    if type(distribution) is Table:
        return [distribution.X, distribution.y]
    return distribution


class Output:
    """Where a run's result goes, if anywhere. The constructor only checks the folder.

    `inputs` holds everything that decides the run's numbers. Saved work is reused only if those,
    the code, the libraries and scikit-learn's configuration are all unchanged.
    """

    def __init__(
        self, out: str | os.PathLike[str] | None, overwrite: bool, inputs: Sequence[object]
    ) -> None:
        self.folder = None if out is None else Folder(out)
        self.overwrite = overwrite
        if self.folder is not None:
            self.resume_key, self._unreadable = fingerprint.of([inputs, environment()])
            self.folder.check(overwrite, self.resume_key)

    def produce(
        self,
        compute: Callable[[Runner], R],
        n_jobs: int | None,
        progress: bool | None,
        cache: Cache | None = None,
    ) -> R:
        """Compute the result. With a folder, save the work as it is done, and then the result.

        With a `cache`, the work is saved there instead, and stays.
        """
        if self.folder is None:
            with Runner(n_jobs, progress, cache) as runner:
                return compute(runner)
        with self.folder.claimed(self.overwrite, self.resume_key):
            checkpoints = Checkpoints(self.folder.work, self.resume_key)
            with Runner(n_jobs, progress, cache or checkpoints) as runner:
                if self._unreadable is not None:
                    runner.say(_cannot_resume(self._unreadable), even_if_hidden=True)
                result = compute(runner)
            # This folder shows that a half-installed result is this run's own.
            checkpoints.folder.mkdir(parents=True, exist_ok=True)
            store.write(result, self.folder)
            checkpoints.clear()
        return result


def _cannot_resume(type_name: str) -> str:
    return (
        "If this run is interrupted, it starts again from the beginning: its inputs hold an object "
        f"of type {type_name!r}, in which a change cannot be detected. To make it resumable, "
        "create that object inside the function that uses it."
    )


def warn(remarks: Remarks) -> None:
    """Issue each caution as a warning. Call this from the public function itself.

    The warning then points at the user's line.
    """
    for caution in remarks.cautions:
        warnings.warn(caution, StabilityWarning, stacklevel=3)
