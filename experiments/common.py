"""What the experiments share: their size (SCALE=full for publication) and where results go."""

import atexit
import gc
import os
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import stabexp

SCALE = os.environ.get("SCALE", "quick")
if SCALE not in ("quick", "full"):
    raise SystemExit(f"SCALE must be quick or full, but it is {SCALE!r}.")
FULL = SCALE == "full"
JOBS = int(os.environ.get("JOBS", "-1"))  # processes; `make` runs several experiments on one each
TIMES = 10 if FULL else 1  # multiplies the trials

# An experiment is short, and at the usual rate the garbage collector would take a good part of it.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
warnings.simplefilter("ignore", stabexp.StabilityWarning)  # `publish` prints the cautions


def publish(
    study: stabexp.Study,
    folder: str,
    about: str,
    figures: Sequence[Any] | None = None,
    *,
    target: str | None = None,
    **more: Any,
) -> None:
    """Save under results/, with the first line of `about` as the title, and print the verdicts."""
    title, _, description = about.partition("\n")
    stabexp.save(
        study,
        f"results/{folder}",
        overwrite=True,
        title=title.rstrip("."),
        description=" ".join(description.split()),
        command=f"make {target or folder}" + " SCALE=full" * FULL,
        figures=figures,
        formats=("png", "pdf") if FULL else ("png",),
        **more,
    )
    shutil.copy(Path(__file__).with_name("tour.toml"), "results")
    print(f"{title}\n\n{study!r}\n\nOpen results/{folder}/report.html\n")
