"""What a run reads from its surroundings: memory limits, and the versions of installed code."""

import importlib
import sys
from functools import partial

import pandas as pd
import pytest

from stabexp.execution import memory
from stabexp.execution.fingerprint import digest


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        (
            "0::/slurm/job_7/step_0",
            {"slurm/job_7/memory.max": 5000, "slurm/job_7/step_0/memory.max": "max"},
        ),
        (
            "3:cpu:/a\n9:memory:/slurm/job_7/step_0",
            {"memory/slurm/job_7/memory.limit_in_bytes": 5000},
        ),
        ("9:memory:/docker/abc", {"memory/memory.limit_in_bytes": 5000}),
        ("0::/", {"memory.max": 5000, "other/memory.max": 10}),
    ],
)
def test_the_least_limit_above_this_process_counts(tmp_path, membership, limits):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    files["proc/self/cgroup"] = membership
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory.capacity(tmp_path) == 5000


def test_an_upgrade_shows_without_a_version_attribute(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    (site / "tidy-1.dist-info").mkdir(parents=True)
    (site / "tidy_learner.py").write_text("class Learner:\n    pass\n")
    (site / "tidy-1.dist-info/top_level.txt").write_text("tidy_learner\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setitem(sys.modules, "tidy_learner", importlib.import_module("tidy_learner"))

    def digest_at(version):
        (site / "tidy-1.dist-info/METADATA").write_text(f"Name: tidy\nVersion: {version}\n")
        return digest(sys.modules["tidy_learner"].Learner())

    assert digest_at("1.0") == digest_at("1.0") != digest_at("1.1")


def test_the_order_of_categories_counts():
    x_first = pd.DataFrame({"a": pd.Categorical(["x", "y"], categories=["x", "y"])})
    y_first = pd.DataFrame({"a": pd.Categorical(["x", "y"], categories=["y", "x"])})
    assert digest(x_first) == digest(x_first.copy()) != digest(y_first)


def test_looking_at_a_partial_does_not_change_its_digest():
    function = partial(round, ndigits=2)
    before = digest(function)
    vars(function)
    assert digest(function) == before
