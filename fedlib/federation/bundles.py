"""Bundles of tensors: all that a server or a client may keep or send."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

Tensors = dict[str, Tensor]  # as in a state_dict
Bundle = dict[str, Tensors]  # named parts, such as {"model": ..., "variate": ...}


def copy_of(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def average(states: Sequence[Tensors], sizes: Sequence[float]) -> Tensors:
    """Σ_k (n_k / n) w_k for every tensor. Integer ones, such as BatchNorm's count, are rounded."""
    shares = [size / sum(sizes) for size in sizes]
    result = {}
    for name, first in states[0].items():
        mean = torch.zeros_like(first, dtype=torch.promote_types(first.dtype, torch.float32))
        for state, share in zip(states, shares, strict=True):
            mean.add_(state[name], alpha=share)
        result[name] = (mean if first.is_floating_point() else mean.round()).to(first.dtype)
    return result


def size_in_bytes(bundle: Bundle) -> int:
    return sum(tensor.nbytes for part in bundle.values() for tensor in part.values())


def flatten(bundle: Bundle) -> Tensors:
    """One level of names, "part/name", as safetensors stores them."""
    return {
        f"{part}/{name}": tensor.detach().to(
            "cpu", memory_format=torch.contiguous_format, copy=True
        )
        for part, tensors in bundle.items()
        for name, tensor in tensors.items()
    }


def unflatten(tensors: Tensors) -> Bundle:
    bundle: Bundle = {}
    for path, tensor in tensors.items():
        part, name = path.split("/", 1)
        bundle.setdefault(part, {})[name] = tensor
    return bundle
