"""Read the weights of the neural networks in a fitted model, layer by layer.

A network is a scikit-learn MLP, or a module with `named_parameters`, as in PyTorch.
"""

from typing import Any, NamedTuple

import numpy as np

from stabexp._types import Array, Estimator
from stabexp.adapters import pytorch, settings
from stabexp.errors import InputError

# The caution for a study that compares the weights of networks with different seeds.
PERMUTED_UNITS_CAUTION = (
    "Fits from different seeds number their hidden units differently, so the deviation of their "
    "weights is no deviation of functions, and neither is what follows from it. The distance of "
    "twins, which share a seed, is free of that. For the deviation, use norm='predictions'."
)


class _Network(NamedTuple):
    path: str  # where it sits in the model, in scikit-learn's `step__attribute__` notation
    network: object


def parameters(model: Estimator) -> dict[str, Array]:
    """The weights and biases of each layer, as one vector, for every network in the model."""
    # A network that is held in several places counts once.
    networks = {id(network): (path, network) for path, network in _find_networks(model)}
    layers: dict[str, list[Array]] = {}
    for path, network in networks.values():
        prefix = path if len(networks) > 1 else ""
        for layer, tensor in _tensors_by_layer(network):
            layers.setdefault(prefix + layer, []).append(pytorch.as_array(tensor).ravel())
    if not layers:
        raise InputError(
            f"norm='parameters' needs a network, but this {type(model).__name__} holds neither a "
            "scikit-learn MLP nor a module with named_parameters(). Keep the module in an "
            "attribute, or pass norm=2, norm='predictions' or a function."
        )
    return {layer: np.concatenate(vectors) for layer, vectors in layers.items()}


def _find_networks(model: Estimator) -> list[_Network]:
    """The networks with parameters: the model's parts, and modules in those parts' attributes."""
    candidates = []
    for path, part in settings.parts(model):
        attributes = part.__dict__
        is_mlp = "coefs_" in attributes and "intercepts_" in attributes
        if _is_module(part) or is_mlp:
            candidates.append(_Network(path, part))
        else:
            candidates += _modules_among(attributes, path)
    return [candidate for candidate in candidates if _tensors_by_layer(candidate.network)]


def _modules_among(attributes: dict[str, object], path: str) -> list[_Network]:
    """The modules that are attributes of the part at `path`, or items of its lists and tuples."""
    candidates = []
    for name, value in attributes.items():
        # Beside a fitted `module_`, a `module` is only the template that it was copied from.
        if _is_module(attributes.get(f"{name}_")):
            continue
        if isinstance(value, list | tuple):
            candidates += [_Network(f"{path}{name}{k}__", item) for k, item in enumerate(value)]
        else:
            candidates.append(_Network(f"{path}{name}__", value))
    return [candidate for candidate in candidates if _is_module(candidate.network)]


def _is_module(value: object) -> bool:
    return hasattr(value, "named_parameters") and not isinstance(value, type)


def _tensors_by_layer(network: Any) -> list[tuple[str, object]]:
    """Each tensor of weights or biases, after the name of its layer."""
    tensors = []
    if _is_module(network):
        for name, tensor in network.named_parameters():
            owner, _, _ = name.rpartition(".")  # "hidden.weight" belongs to "hidden"
            layer = owner if owner else name
            tensors.append((layer, tensor))
        return tensors
    layers = zip(network.coefs_, network.intercepts_, strict=True)
    for number, (weights, biases) in enumerate(layers, start=1):
        tensors.append((f"layer {number}", weights))
        tensors.append((f"layer {number}", biases))
    return tensors
