"""Where a run trains, and on how many cores."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from data_prep.errors import InputError, unknown

M = TypeVar("M", bound=nn.Module)


def find_device(name: str) -> torch.device:
    """`"auto"` is CUDA, else MPS, else the CPU. A device asked for by name must be there."""
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    present = [kind for kind, count in counts.items() if count]
    if name == "auto":
        return torch.device(present[0])
    kind, _, index = name.partition(":")
    if kind not in counts or not (name == kind or index.isdecimal()):
        raise unknown("device", name, ["auto", *counts])
    if int(index or 0) >= counts[kind]:
        raise InputError(
            f"The device {name!r} is not there. This machine has: {', '.join(present)}."
        )
    return torch.device(name)


def place(module: M, device: torch.device) -> M:
    return module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def as_input(images: Tensor) -> Tensor:
    """`uint8` images as a network takes them: floats in [0, 1], channels last."""
    return images.to(torch.float32, memory_format=torch.channels_last).div_(255)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def worker_pool(
    workers: int | None, threads: int, device: torch.device
) -> Iterator[ThreadPoolExecutor]:
    """Threads that train clients side by side: by default one a core, or one in all on a GPU.

    Sums round differently when more threads share them, so each worker gets exactly `threads`.
    """
    if workers is None:
        workers = max(1, usable_cores() // threads) if device.type == "cpu" else 1
    # The first optimiser imports half of PyTorch, which two threads must not do at once.
    torch.optim.SGD([torch.zeros(1)]).step()
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads,))
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True):
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)
