"""Random numbers that depend on what they are for, never on what was drawn before."""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_GLOBAL_GENERATOR = threading.RLock()


def generator_for(purpose: str, *keys: int) -> torch.Generator:
    """A generator of its own for, say, `("batches", seed, round, client)`."""
    sequence = np.random.SeedSequence([zlib.crc32(purpose.encode()), *keys])
    return torch.Generator().manual_seed(int(sequence.generate_state(1, np.uint64)[0]))


@contextmanager
def seeded(purpose: str, *keys: int) -> Iterator[None]:
    """Layers draw their first weights from PyTorch's global generator: lend it, then restore it."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator_for(purpose, *keys).get_state())
        yield
