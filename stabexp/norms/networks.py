"""The weights of a neural network, layer by layer."""

from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.adapters import pytorch, settings
from stabexp.errors import InputError

PERMUTED = (
    "Fits from different seeds number their hidden units differently, so the deviation of their "
    "weights is no deviation of functions, and neither is what follows from it. The distance of "
    "twins, which share a seed, is free of that. For the deviation, use norm='predictions'."
)


def parameters(model: Any) -> dict[str, Array]:
    """Of scikit-learn's MLPs and of modules with `named_parameters`, anywhere in the model."""
    networks = {id(net): (path, net) for path, net in _networks(model)}.values()
    layers: dict[str, list[Array]] = {}
    for path, network in networks:
        prefix = path if len(networks) > 1 else ""
        for name, values in _named(network):
            layers.setdefault(prefix + name, []).append(pytorch.as_array(values).ravel())
    if not layers:
        raise InputError(
            f"norm='parameters' needs a network, but this {type(model).__name__} holds neither a "
            "scikit-learn MLP nor a module with named_parameters(). Keep the module in an "
            "attribute, or pass norm=2, norm='predictions' or a function."
        )
    return {name: np.concatenate(pieces) for name, pieces in layers.items()}


def _networks(model: Any) -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []
    for path, part in settings.parts(model):
        own = vars(part)
        if _is_module(part) or {"coefs_", "intercepts_"} <= own.keys():
            found.append((path, part))
            continue
        for name, value in own.items():
            # Beside a fitted `module_`, a `module` is only the pattern that it was copied from.
            if not _is_module(own.get(f"{name}_")):
                several = isinstance(value, list | tuple)
                held = {f"{name}{k}": v for k, v in enumerate(value)} if several else {name: value}
                found += [(f"{path}{k}__", v) for k, v in held.items() if _is_module(v)]
    return [(path, net) for path, net in found if _named(net)]


def _is_module(value: Any) -> bool:
    return hasattr(value, "named_parameters") and not isinstance(value, type)


def _named(network: Any) -> list[tuple[str, Any]]:
    if _is_module(network):
        return [(name.rpartition(".")[0] or name, p) for name, p in network.named_parameters()]
    pairs = enumerate(zip(network.coefs_, network.intercepts_, strict=True), 1)
    return [(f"layer {k}", values) for k, both in pairs for values in both]
