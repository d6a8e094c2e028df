"""Public docstrings follow numpydoc, with one entry for each parameter or attribute."""

import dataclasses
import inspect
import re

import pytest

import stabexp


def entries(documented, section):
    """The names in a section that have a type on their line, and a description below it."""
    text = inspect.getdoc(documented).partition(f"{section}\n{'-' * len(section)}\n")[2]
    return re.findall(r"^(\w+) : \S.*\n    \S", text.partition("\n\n")[0], re.M)


def what_users_call():
    for name in set(stabexp.__all__) - {"__version__"}:
        value = getattr(stabexp, name)
        if inspect.isfunction(value):
            yield name, value
        elif not issubclass(value, Exception):
            if name not in {"Context", "Pair"} and not is_result(value):
                yield name, value
            for member, method in inspect.getmembers(value, inspect.isfunction):
                if method.__module__.startswith("stabexp") and not member.startswith("_"):
                    yield f"{name}.{member}", method


def is_result(kind):
    return kind.__module__ == "stabexp.analysis.results"


CALLABLES = dict(sorted(what_users_call()))


@pytest.mark.parametrize("name", CALLABLES)
def test_each_parameter_has_an_entry(name):
    parameters = inspect.signature(CALLABLES[name]).parameters
    public = [word for word in parameters if word != "self" and not word.startswith("_")]
    assert entries(CALLABLES[name], "Parameters") == public


@pytest.mark.parametrize("name", ["Distances", "Flip", "Influence", "Study", "Witness"])
def test_each_field_of_a_result_has_an_entry(name):
    kind = getattr(stabexp, name)
    assert set(entries(kind, "Attributes")) == {field.name for field in dataclasses.fields(kind)}
