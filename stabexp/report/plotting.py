"""`plot`: one figure from one result or several."""

from typing import Any


def plot(results: Any, figure: str, *, x: str = "n", ax: Any = None) -> Any:
    raise NotImplementedError
