"""The examples in public docstrings run, and print what they say."""

import doctest

import pytest

import stabexp

WITH_EXAMPLES = [
    name for name in stabexp.__all__ if ">>>" in (getattr(stabexp, name).__doc__ or "")
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(getattr(stabexp, name).__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)
