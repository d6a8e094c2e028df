"""Time the public functions beside their baselines, on one thread, into results/benchmark/.

Name jobs as arguments to run only those, without writing anything.
"""

import json
import os
import platform
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import kernels
import lasso
import minimisers
import multiclass
import pandas as pd
import peers
import pipelines
import refits
import studies
import training
import wide
from threadpoolctl import threadpool_limits

SMALL, LONG, LARGE = (2000, 20), (20_000, 20), (20_000, 50)
BOTH_SIZES = [refits.ridge, refits.logistic, refits.sgd, refits.least_squares, refits.warm_starts]
BOTH_SIZES += [studies.whole]
AT_SMALL = [refits.weak_penalty, studies.outside, studies.growth, training.snapshots]
jobs = [(job, SMALL) for job in [*BOTH_SIZES, *AT_SMALL]]
jobs += [(job, LONG) for job in (refits.lasso, minimisers.exact, minimisers.groups)]
jobs += [(job, LARGE) for job in BOTH_SIZES]
jobs += [
    (refits.weak_penalty_removals, LONG),
    (refits.weak_penalty_removals, LARGE),
    (multiclass.synthetic, LONG),
    (multiclass.digits, (1797, 64)),
    (pipelines.encoded, (5000, 6)),
    (pipelines.encoded_growth, (5000, 6)),
    (lasso.lasso_removals, LARGE),
    (lasso.lasso_removals, (500, 2000)),
    (kernels.kernel_ridge, (3000, 10)),
    (wide.sparse_logistic, (5000, 30_000)),
    (peers.beside_statsmodels, (200_000, 20)),
    (peers.command_growth, (200_000, 20)),
]
chosen = [(job, size) for job, size in jobs if job.__name__ in sys.argv[1:]]

# A child process inherits the peak memory of this one, so this must come before the large jobs.
footprint = {} if chosen else studies.footprint()

lines = []
with threadpool_limits(1):
    for job, size in chosen or jobs:
        for line in job(*size):
            lines.append(asdict(line) | {"ratio": line.ratio, "met": line.met})
            print(
                f"{line.ratio:8.2f}× {line.target:6}{line.met:4}{line.job} ({line.size}): "
                f"{line.stabexp_seconds:.4g} s against {line.baseline_seconds:.4g} s,",
                line.baseline,
                flush=True,
            )

if not chosen:
    folder = Path("results/benchmark")
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(lines).to_csv(folder / "ratios.csv", index=False, float_format="%.4g")
    facts = footprint | {
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
        **{name: version(name) for name in ("numpy", "scikit-learn", "numba", "statsmodels")},
    }
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    print(*(f"{name}: {value}" for name, value in facts.items()), sep="\n")
