"""SGD works whatever the state of Numba's cache, and without compilation."""

import errno
import json
import os
import runpy
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives a compiled function that multiplies by `factor`, as a new process would see it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    file = tmp_path / "scaling.py"

    def load(factor=2):
        source = "from stabexp.learners.compiled import compiled\n"
        source += f"@compiled\ndef scale(x):\n    return {factor} * x\n"
        if not file.exists() or file.read_text() != source:
            file.write_text(source)
        return runpy.run_path(str(file), run_name="__main__")["scale"]

    return load


@pytest.mark.sweep
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:50], lambda content: bytes(len(content))],
    ids=["empty", "cut", "zeros"],
)
def test_a_damaged_cache_is_compiled_again_and_mended(load, tmp_path, suffix, damage):
    load()(1)
    [file] = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert load()(3) == 6
    mended = load()
    assert mended(3) == 6
    assert sum(mended.stats.cache_hits.values()) == 1


@pytest.mark.parametrize("method", ["_save_index", "_save_data"])
def test_a_full_disk_costs_only_the_cache_and_leaves_no_stale_code(load, method):
    def write_to_full_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    load(factor=2)(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(IndexDataCacheFile, method, write_to_full_disk)
        assert load(factor=10)(3) == 30
    assert load(factor=10)(3) == 30


@pytest.mark.thorough
def test_plain_python_gives_the_compiled_trajectory():
    program = """
import stabexp
X, y = stabexp.SyntheticClassification(3).sample(20, 0)
learner = stabexp.LinearSGDClassifier(epochs=2, radius=0.5, average=0.5)
table = stabexp.trajectory(learner, X, y, range(6), X[:6], -y[:6], snapshots=4)
result = [table["distance"].tolist(), list(table.attrs["notes"])]
"""
    compiled = {}
    exec(program, compiled)
    command = [sys.executable, "-c", program + "import json; print(json.dumps(result))"]
    output = subprocess.check_output(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    distances, notes = json.loads(output)
    assert max(distances) > 0
    np.testing.assert_allclose(distances, compiled["result"][0], rtol=1e-10)
    assert notes == compiled["result"][1]
