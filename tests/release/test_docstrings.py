"""The examples in public docstrings run, and print what they say."""

import doctest
import inspect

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


NOT_CALLED = {"__version__", "InputError", "RunError", "StabilityWarning"}
NOT_CALLED |= {"Context", "Distances", "Flip", "Influence", "Pair", "Study", "Witness"}


@pytest.mark.parametrize("name", sorted({*stabexp.__all__} - NOT_CALLED))
def test_all_that_a_user_calls_is_described(name):
    value = getattr(stabexp, name)
    wanted = ["Parameters", ">>>", *["Returns"] * inspect.isfunction(value)]
    assert [part for part in wanted if part not in value.__doc__] == []
