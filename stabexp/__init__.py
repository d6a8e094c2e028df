"""Measure how stable a learning algorithm is. Only the names in `__all__` are public."""

from stabexp.errors import InputError, RunError, StabilityWarning

__all__ = ["InputError", "RunError", "StabilityWarning"]
