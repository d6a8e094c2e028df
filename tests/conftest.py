"""Settings for every test."""

import os

import pytest

from stabexp.engine.fitted import STRICT_VARIABLE

# Plain refits would otherwise stand in for a broken fast path, and its tests would compare refits
# with refits. Worker processes and commands inherit the variable.
os.environ[STRICT_VARIABLE] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that is marked `sweep`, all cases but the first count as `thorough`."""
    seen = set()
    for item in items:
        if item.get_closest_marker("sweep"):
            if item.function in seen:
                item.add_marker("thorough")
            seen.add(item.function)
