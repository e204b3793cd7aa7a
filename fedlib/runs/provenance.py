"""What a run records of the software and the machine."""

import platform
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from fedlib import __version__
from fedlib.federation.devices import usable_cores

CHECKOUT = Path(__file__).parents[2]


def provenance(device: torch.device) -> dict[str, Any]:
    libraries = {name: metadata.version(name) for name in ("torch", "torchvision", "numpy")}
    return {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"fedlib": __version__, "python": platform.python_version()} | libraries,
        "commit": _commit(),
        "device": device.type,
        "hardware": hardware(device),
    }


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name, info = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if "model name" in line), name)
    return f"{name}, {usable_cores()} core{'s' * (usable_cores() > 1)}"


def _commit() -> str | None:
    """The checkout's commit, marked if files were changed since. An installed copy has none."""
    if not (CHECKOUT / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return (
            subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout.strip()
            or None
        )
    except OSError:
        return None
