"""The public names, signatures, columns and flags. Add to interface.txt; never change a line."""

import argparse
import dataclasses
import inspect
from pathlib import Path

import stabexp
from stabexp.analysis.tables import STUDY_TABLES
from stabexp.cli import build_parser
from stabexp.report.catalogue import FIGURES


def parameters(name, function):
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(listed):
        if not parameter.name.startswith("_"):
            place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"#{position}"
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            yield f"{name}({parameter.name}{default}) {place}"


def of_class(name, kind):
    if issubclass(kind, Exception):
        yield f"{name} is a {kind.__base__.__name__}"
        return
    if kind.__module__ == "stabexp.analysis.results":  # users read results, and never make them
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    elif name != "Context":
        yield from parameters(name, kind)
    for owner in (base for base in kind.__mro__ if base.__module__.startswith("stabexp")):
        for member, value in vars(owner).items():
            # scikit-learn adds a set_*_request method for each extra argument of fit.
            if not member.startswith(("_", "set_")) and not dataclasses.is_dataclass(value):
                yield f"{name}.{member}"
                if inspect.isfunction(value):
                    yield from parameters(f"{name}.{member}", value)


def flags(parser, prefix):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from flags(command, f"{prefix} {name}")
        elif action.dest != "help":
            words = [prefix, *(action.option_strings or [action.metavar]), f"nargs={action.nargs}"]
            yield " ".join([*words, *(action.choices or ()), *["required"] * action.required])


def interface():
    for name in stabexp.__all__:
        value = getattr(stabexp, name)
        yield name
        if inspect.isclass(value):
            yield from of_class(name, value)
        elif callable(value):
            yield from parameters(name, value)
    yield from flags(build_parser(), "$ stabexp")
    yield from (f"figure {name}" for name in FIGURES)
    for table, columns in STUDY_TABLES.items():
        yield from (f"{table}.csv {column}" for column in columns.split())


def test_the_interface_is_the_recorded_one():
    recorded = set(Path(__file__).with_name("interface.txt").read_text().splitlines())
    present = set(interface())
    assert not recorded - present, "released programs would break"
    assert not present - recorded, "record what is new: it stays public for good"
