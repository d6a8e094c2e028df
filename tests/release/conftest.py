"""The manual's examples read the tables that a clone has in `examples/`."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def example_tables(request):
    if request.path.name == "test_manual.py":
        examples = Path(__file__).parents[2] / "examples"
        shutil.copytree(examples, request.getfixturevalue("tmp_path") / "examples")
