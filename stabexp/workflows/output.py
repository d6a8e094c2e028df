"""What the workflows share: the output folder, the record of a run, and its warnings."""

import os
import platform
import warnings
from collections.abc import Callable
from functools import cache
from importlib import metadata
from typing import Any, TypeVar

import sklearn

from stabexp._version import __version__
from stabexp.adapters import settings
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Result
from stabexp.data.table import Table
from stabexp.errors import StabilityWarning
from stabexp.execution import fingerprint
from stabexp.execution.checkpoints import Checkpoints
from stabexp.execution.runner import Runner
from stabexp.report import store
from stabexp.report.folder import Folder

R = TypeVar("R", bound=Result)


@cache
def versions() -> dict[str, str]:
    libraries = ("numpy", "scipy", "scikit-learn", "pandas", "numba", "joblib", "matplotlib")
    found = {name: metadata.version(name) for name in libraries}
    return {"stabexp": __version__, "python": platform.python_version(), **found}


def content_of(data: Any) -> Any:
    """What decides the draws. A table also caches its bounds, which must not count."""
    return [data.X, data.y] if type(data) is Table else data


def describe_run(distributions: list[Any], seed: int, chosen: dict[str, Any]) -> dict[str, Any]:
    """There are several `distributions` where the data is a function of n."""
    names = list(dict.fromkeys(map(settings.describe, distributions)))
    contents = [content_of(each) for each in distributions]
    return {
        "settings": chosen,
        "seed": seed,
        "data": {
            "name": f"from {names[0]} to {names[-1]}, by n" if names[1:] else names[0],
            "fingerprint": fingerprint.digest(contents if contents[1:] else contents[0]),
        },
        "versions": dict(versions()),
    }


class Output:
    """Where a run's result goes, if anywhere. Making one checks the folder and creates nothing."""

    def __init__(self, out: str | os.PathLike[str] | None, overwrite: bool, *inputs: Any) -> None:
        self.folder, self.overwrite = None if out is None else Folder(out), overwrite
        if self.folder:
            self.key = fingerprint.digest(
                [inputs, versions(), sklearn.get_config(), fingerprint.own_code()]
            )
            self.folder.check(overwrite, self.key)

    def produce(
        self, compute: Callable[[Runner], R], n_jobs: int | None, progress: bool | None
    ) -> R:
        if self.folder is None:
            with Runner(n_jobs, progress) as runner:
                return compute(runner)
        with self.folder.claimed(self.overwrite, self.key):
            checkpoints = Checkpoints(self.folder.work, self.key)
            with Runner(n_jobs, progress, checkpoints) as runner:
                result = compute(runner)
            store.write(result, self.folder)
            checkpoints.clear()
        return result


def warn(remarks: Remarks, depth: int = 3) -> None:
    for caution in remarks.cautions:
        warnings.warn(caution, StabilityWarning, stacklevel=depth)
