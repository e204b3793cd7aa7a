"""The state of an unfinished run, in one file that is loaded whole or not at all."""

import json
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from data_prep.errors import InputError
from data_prep.files import write_whole
from fedlib.federation.bundles import Bundle, Tensors, flatten, unflatten
from fedlib.federation.rounds import Federation

TIME_SHARE = 0.03  # a round goes unsaved if saving it would take more than this share of the time


@dataclass
class Progress:
    """What a run has gathered so far, beside the federation's own state."""

    history: list[dict[str, float]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    snapshots: Bundle = field(default_factory=dict)
    best: Bundle = field(default_factory=dict)  # the models of the round that validation prefers
    best_round: int = 0


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "checkpoint.safetensors"
        self.seconds = 0.0  # spent on saving
        self._due = 0.0

    def save_if_due(self, federation: Federation, progress: Progress) -> None:
        start = time.perf_counter()
        if start < self._due:
            return
        bundles = {
            "server": federation.server,
            "snapshots": progress.snapshots,
            "best": progress.best,
        }
        bundles |= {f"client{k}": state for k, state in enumerate(federation.states)}
        tensors = {
            f"{o}/{n}": t for o, bundle in bundles.items() for n, t in flatten(bundle).items()
        }
        notes = json.dumps(
            {
                "progress": [progress.history, progress.seconds, progress.best_round],
                # The order of the names, the empty parts, and where and how each tensor lay:
                # a sum rounds differently over another memory layout.
                "layout": {
                    owner: {
                        part: {name: [t.device.type, t.stride()] for name, t in named.items()}
                        for part, named in bundle.items()
                    }
                    for owner, bundle in bundles.items()
                },
            }
        )
        write_whole(self.path, save(tensors, {"notes": notes, "crc": _crc(notes, tensors)}))
        cost = time.perf_counter() - start
        self.seconds += cost
        self._due = start + cost / TIME_SHARE

    def restore(self, federation: Federation) -> Progress:
        """Put `federation` where the checkpoint left it, if there is one."""
        if not self.path.exists():
            return Progress()
        try:
            with safe_open(self.path, framework="pt") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if metadata["crc"] != _crc(metadata["notes"], tensors):
                raise ValueError("its checksum does not match")
        except (SafetensorError, KeyError, ValueError) as error:
            raise InputError(
                f"The checkpoint {self.path} is damaged ({error}). Delete it to start this run again."
            ) from None

        def lay(tensor: torch.Tensor, kind: str, stride: list[int]) -> torch.Tensor:
            device = "cpu" if kind == "cpu" else federation.device
            if 0 in stride:  # an expanded view, whose entries share their memory
                return tensor.to(device, copy=True)
            return torch.empty_strided(
                tensor.shape, stride, dtype=tensor.dtype, device=device
            ).copy_(tensor)

        notes, owners = json.loads(metadata["notes"]), unflatten(tensors)
        bundles = {
            owner: {
                part: {
                    name: lay(owners[owner][f"{part}/{name}"], *how) for name, how in named.items()
                }
                for part, named in layout.items()
            }
            for owner, layout in notes["layout"].items()
        }
        history, seconds, best_round = notes["progress"]
        federation.server, federation.round = bundles["server"], len(history)
        federation.states = [bundles[f"client{k}"] for k in range(len(federation.states))]
        return Progress(history, seconds, bundles["snapshots"], bundles["best"], best_round)

    def remove(self) -> None:
        """Also removes the half-written files of a process that was killed."""
        for path in (self.path, *self.path.parent.glob(".*.partial")):
            path.unlink(missing_ok=True)


def _crc(notes: str, tensors: Tensors) -> str:
    crc = zlib.crc32(notes.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(f"{name}{tensors[name].dtype}{tensors[name].shape}".encode(), crc)
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return str(crc)
