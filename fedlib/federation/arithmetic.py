"""PyTorch's process-wide switches for precision and determinism, set for the length of a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def switched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set one switch, and put it back. `cudnn.flags()` would reset the others too."""
    before = getattr(owner, name)
    if before != value:
        setattr(owner, name, value)
    try:
        yield
    finally:
        if before != value:
            setattr(owner, name, before)


@contextmanager
def arithmetic(precision: str, deterministic: bool) -> Iterator[None]:
    """Whatever a run does not ask for stays as the user has set it."""
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        stack.enter_context(switched(cudnn, "benchmark", False))
        stack.enter_context(switched(cudnn, "deterministic", True))
        if precision == "float32":  # by default, cuDNN convolves in TF32, with 10 bits of 23
            for operation in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul):  # type: ignore[attr-defined]
                if operation.fp32_precision == "tf32":
                    stack.enter_context(switched(operation, "fp32_precision", "ieee"))
        if deterministic:
            stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
            torch.set_deterministic_debug_mode("error")
        yield
