"""The digest changes with anything that may change a number, and with nothing else."""

import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import stabexp
from stabexp.execution.checkpoints import Checkpoints
from stabexp.execution.fingerprint import digest

IMPORTS = """
import collections, contextlib, dataclasses, enum, functools, logging, math, re, threading, types
import typing, weakref
from random import randrange
import numba, numpy as np, pandas as pd
from numpy.random import permutation
from scipy import sparse, special
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, mean_pinball_loss
"""

# Each script sets `value`, and is run with each of two texts in the place of the "?".
CHANGES = {
    "ufunc": ("value = np.?", "log1p", "sqrt"),
    "scipy ufunc": ("value = special.?", "expit", "logit"),
    "ufunc method": ("value = np.?.reduce", "add", "maximum"),
    "C function": ("value = math.?", "sin", "cos"),
    "array function": ("value = np.?", "mean", "median"),
    "pattern": ("value = re.compile('?')", "^a", "^b"),
    "pattern flags": ("value = re.compile('a', re.?)", "I", "M"),
    "complex": ("value = ?j", "1", "2"),
    "union": ("value = int | ?", "str", "float"),
    "mapping proxy": ("value = types.MappingProxyType({'a': ?})", "1", "2"),
    "dict view": ("value = {'a': ?}.values()", "1", "2"),
    "weak reference": ("held = np.array([?]); value = weakref.ref(held)", "1", "2"),
    "index": ("value = pd.DataFrame({'a': [1, 2]}, index=[0, ?])", "1", "2"),
    "index name": ("value = pd.DataFrame({'a': [1]}).rename_axis('?')", "i", "j"),
    "index levels": ("value = pd.DataFrame({'a': [1]}, index=[['x'], [?]])", "1", "2"),
    "series index": ("value = pd.Series([1], index=['?'])", "i", "j"),
    "column label": ("value = pd.DataFrame({?: [1]})", "1", "'1'"),
    "repeated label": ("value = pd.DataFrame([[1, ?]], columns=['a', 'a'])", "1", "2"),
    "nullable": ("value = pd.DataFrame({'a': [2**60 + ?, None]}, dtype='Int64')", "0", "1"),
    "attrs": ("value = pd.DataFrame({'a': [1]}); value.attrs['unit'] = ?", "1", "2"),
    "mask": ("value = np.ma.array([1.0, 2.0], mask=[0, ?])", "0", "1"),
    "matrix": ("value = np.eye(2).view(np.?)", "ndarray", "matrix"),
    "field name": ("value = np.zeros(2, [('?', float)])", "a", "b"),
    "sparse kind": ("value = sparse.csr_?(np.eye(2))", "matrix", "array"),
    "argument names": ("def value(?): return 0", "a, b", "b, a"),
    "swapped arguments": ("def value(?", "a, b): return a - b", "b, a): return b - a"),
    "star": ("def value(?a): return a", "", "*"),
    "setter": ("value = property(None, lambda self, x: ?)", "1", "2"),
    "static": ("value = ?method(lambda x: x)", "static", "class"),
    "code": ("value = compile('x + ?', 'formula', 'eval')", "1", "2"),
    "bound method": ("value = types.MethodType(lambda self: ?, Ridge())", "1", "2"),
    "cached": ("value = functools.cache(lambda: ?)", "1", "2"),
    "vectorized": ("value = np.vectorize(lambda x: x, otypes=[?]); value([1])", "int", "float"),
    "compiled": ("value = numba.njit(fastmath=?)(lambda x: x)", "True", "False"),
    "borrowed name": ("value = functools.wraps(np.isscalar)(lambda x: ?)", "1", "2"),
    "installed decorator": ("value = contextlib.contextmanager(lambda: (yield ?))", "1", "2"),
    "dispatch": ("value = functools.singledispatch(lambda x: ?)", "1", "2"),
    "class made at run time": ("value = type('Mine', (Ridge,), {'power': ?})()", "1", "2"),
    "made dataclass": ("value = dataclasses.make_dataclass('A', [('x', int, ?)])", "1", "2"),
    "dataclass": ("@dataclasses.dataclass\nclass value:\n x: int = ?", "1", "2"),
    "annotated": ("class value:\n x: int = ?\n def f(self, y: int) -> int: return y", "1", "2"),
    "named tuple": ("class value(typing.NamedTuple):\n x: int = ?", "1", "2"),
    "local class": ("def value():\n class A:\n  x: int = ?\n return A", "1", "2"),
    "enum": ("class A(enum.Enum):\n x = ?\nvalue = A.x", "1", "2"),
    "hidden state": (
        "class A:\n def __getstate__(self): return {}\nvalue = A(); value.x = ?",
        "1",
        "2",
    ),
    "scorer": ("value = make_scorer(mean_pinball_loss, alpha=?)", "0.1", "0.9"),
    "lock and logger": ("value = [threading.Lock(), logging.getLogger('a'), ?]", "1", "2"),
    "global draws": ("def value(): return randrange(?), permutation(3)", "1", "2"),
}


def digest_of_script(script):
    namespace = {"__name__": "__main__"}
    exec(IMPORTS + script, namespace)
    return digest(namespace["value"])


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_shows_and_a_move_down_the_file_does_not(name):
    script, one, other = CHANGES[name]
    before = digest_of_script(script.replace("?", one))
    assert digest_of_script(script.replace("?", other)) != before
    assert digest_of_script("\n" * 300 + script.replace("?", one)) == before


@pytest.mark.thorough
def test_another_process_gets_the_same_digests():
    program = (
        "import runpy, sys\n"
        "tests = runpy.run_path(sys.argv[1])\n"
        "for name, (script, one, _) in tests['CHANGES'].items():\n"
        "    print(name, tests['digest_of_script'](script.replace('?', one)))"
    )

    def digests(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        command = [sys.executable, "-c", program, __file__]
        return subprocess.check_output(command, env=environment, text=True).splitlines()

    first = digests("1")
    assert len(first) == len(CHANGES)
    assert digests("2") == first


@pytest.mark.parametrize("value", [(x for x in [1]), np.frompyfunc(abs, 1, 1)])
def test_what_cannot_be_read_never_matches(value):
    assert digest([value]) != digest([value])


def run(out, function, *, is_cut_short=False):
    """Measure ridge on transformed features. A run that is cut short keeps all its saved work."""

    def interrupt(checkpoints):
        raise KeyboardInterrupt

    learner = make_pipeline(FunctionTransformer(function), Ridge())
    options = {"sizes": [20], "trials": 4, "pilot": 3, "figures": [], "out": out, "overwrite": True}
    if not is_cut_short:
        return stabexp.measure(learner, **options).pairs["distance"].tolist()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoints, "clear", interrupt)
        with pytest.raises(KeyboardInterrupt):
            stabexp.measure(learner, **options)


@pytest.mark.sweep
@pytest.mark.parametrize(("function", "is_reused"), [(np.tanh, True), (np.square, False)])
def test_work_is_reused_only_with_the_same_ufunc(tmp_path, capsys, function, is_reused):
    run(tmp_path, np.tanh, is_cut_short=True)
    assert run(tmp_path, function) == run(None, function)
    messages = capsys.readouterr().err
    assert ("reused" in messages) == is_reused
    assert "starts again" not in messages


@pytest.mark.thorough
def test_a_run_that_reads_an_open_file_says_that_it_cannot_resume(tmp_path, capsys):
    path = tmp_path / "scale"
    path.write_text("1")
    with path.open("rb", buffering=0) as file:

        def scaled(X):
            file.seek(0)
            return X * int(file.read())

        run(tmp_path / "out", scaled, is_cut_short=True)
        assert "of type 'FileIO'" in capsys.readouterr().err
        path.write_text("5")
        assert run(tmp_path / "out", scaled) == run(None, scaled)


def test_learners_that_share_a_loss_with_an_unreadable_object_stay_comparable():
    unreadable = np.frompyfunc(abs, 1, 1)
    study = stabexp.measure(
        {"light": Ridge(), "heavy": Ridge(9)},
        loss=lambda y, u: unreadable(y - u).astype(float),
        sizes=[20],
        trials=3,
        pilot=3,
    )
    assert not any("different losses" in caution for caution in study.cautions)
