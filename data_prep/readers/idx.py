"""The IDX files in which MNIST and Fashion-MNIST are published."""

import gzip
import lzma
from pathlib import Path

import numpy as np
import torch

from data_prep.containers import Split
from fedlib_support.errors import InputError


def read_idx(path: Path) -> np.ndarray:
    """An array of bytes from a plain, gzip or xz IDX file."""
    raw = path.read_bytes()
    try:
        if raw.startswith(b"\x1f\x8b"):
            raw = gzip.decompress(raw)
        elif raw.startswith(b"\xfd7zXZ"):
            raw = lzma.decompress(raw)
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"{path} is not a whole IDX file: {error}") from None


def read_split(folder: Path, prefix: str) -> Split:
    """The `train` or `t10k` pair of files in `folder`."""
    arrays = []
    for kind in ("images", "labels"):
        found = sorted(path for path in folder.glob(f"{prefix}-{kind}*") if path.is_file())
        if not found:
            raise InputError(f"{folder} has no file named {prefix}-{kind}-idx*-ubyte.")
        arrays.append(torch.tensor(read_idx(found[0])))
    images, labels = arrays
    if len(images) != len(labels):
        raise InputError(f"{folder} has {len(images)} {prefix} images but {len(labels)} labels.")
    return Split(images[:, None], labels.long())
