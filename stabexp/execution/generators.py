"""Keeps the global random generators of a worker for the fits alone.

Twins share their random choices because those generators are seeded before each fit. That holds
only if the learner draws from the worker's own generators, and if nothing else does meanwhile.
"""

import random
import sys
import types
from functools import cache

import numpy as np

_DASK_PACKAGES = ("dask", "distributed", "tornado")


def global_draw_name(value: object) -> str | None:
    """The name, such as "random:choice", of a function that draws from a global generator.

    Such a function is a method of the module's hidden generator. Any other value gives None.
    """
    if not isinstance(value, types.MethodType | types.BuiltinMethodType):
        return None
    name = getattr(value, "__name__", "")
    for module in (random, np.random):
        if getattr(module, name, None) is value:
            return f"{module.__name__}:{name}"
    return None


@cache
def give_dask_its_own_generator() -> None:
    """Point Dask's modules in this process at a private copy of the `random` module.

    A worker's event loop runs beside the fits, and draws from Python's global generator: to sample
    the items of a result whose size it estimates, to choose a peer, and to test a compression. It
    takes no lock of ours, so it would steal numbers from whichever fit is running.
    """
    private = _copy_of_random_module()
    for module_name, module in sys.modules.copy().items():
        if module_name.partition(".")[0] not in _DASK_PACKAGES:
            continue
        namespace = getattr(module, "__dict__", {})
        for name, value in namespace.copy().items():
            if value is random:
                namespace[name] = private
            elif (global_draw_name(value) or "").startswith("random:"):
                namespace[name] = getattr(private, value.__name__)


def _copy_of_random_module() -> types.ModuleType:
    """The module as it is, but with functions that draw from a new generator."""
    generator = random.Random()
    module = types.ModuleType(random.__name__)
    for name, value in vars(random).items():
        is_draw = global_draw_name(value) is not None
        setattr(module, name, getattr(generator, name) if is_draw else value)
    return module
