"""Speed and memory on Colored MNIST with LeNet. Give parts' names to run only those.

Each part prints a table, and writes it to `reproduced/` under the name that it has in `results/`.
A card is used if there is one. To measure the CPU beside it, set `CUDA_VISIBLE_DEVICES=`.
"""

import multiprocessing
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import torch
from own_data import peak_gb
from plain_loop import plain_fedavg, plain_lenet
from torch.utils.data import TensorDataset

import fedlib
from fedlib.federation.devices import find_device, usable_cores
from fedlib.methods import METHODS
from fedlib.models.classifiers import classifier
from fedlib.runs.plan import make_plan
from fedlib.runs.provenance import hardware
from fedlib.runs.run import complete, prepare

warnings.filterwarnings("ignore", "At bias_ratio")

Rows = Iterator[dict[str, str]]
EVERYTHING = {"train_images": None, "validation": 0}
DEVICE = find_device("auto")


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def train(method: str, **settings: Any) -> tuple[fedlib.Run, float]:
    """A fresh run, and its seconds: with evaluation and all saving, but not data loading."""
    job = prepare(make_plan("colored-mnist", method, "tutorial", settings))
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        run = complete(job, out, progress=False)
        seconds = time.perf_counter() - start
        _ = run.history  # read it while the folder is there
    return run, seconds


def loop(rounds: int = 3, repeats: int = 3) -> Rows:
    """Training images a second, by turns with a plain loop. A first turn only warms up."""
    data = fedlib.load_data("colored-mnist", "tutorial", **EVERYTHING)
    clients = [TensorDataset(own.floats(), own.labels) for own in data.clients]
    networks = {
        "plain, the textbook's layers": plain_lenet(),
        "plain, fedlib's layers": classifier("lenet", data.shape, 10),
    }
    torch.set_num_threads(usable_cores())
    turns = [
        {"fedlib": train("fedavg", **EVERYTHING, rounds=count)[1]}
        | {n: timed(partial(plain_fedavg, m, clients, count, DEVICE)) for n, m in networks.items()}
        for count in (1, *[rounds] * repeats)
    ][1:]
    for name in turns[0]:
        speed = rounds * sum(map(len, clients)) / median(turn[name] for turn in turns)
        gains = [turn[name] / turn["fedlib"] for turn in turns]
        gain = f"{median(gains):.2f} ({min(gains):.2f} to {max(gains):.2f})"
        row = {"Loop": name, "Hardware": hardware(DEVICE), "Images a second": f"{speed:,.0f}"}
        yield row | {"fedlib's gain": "" if name == "fedlib" else gain}


def methods() -> Rows:
    """A round after the warm-up, with 20,000 images on 10 clients."""
    for method in METHODS:
        run, _ = train(method, rounds=3, warmup_rounds=1, bias_epochs=1)
        seconds, sent = median(run.provenance["round_seconds"][1:]), run.history["bytes"].iloc[-1]
        yield {"Method": method, "Seconds": f"{seconds:.1f}", "MB": f"{sent / 1e6:.1f}"}


def target() -> Rows:
    """FedBEAL's time to 85% on validation images, with 54,000 training images at β = 0.999."""
    run, seconds = train("fedbeal", train_images=None, validation=0.1)
    saving, reached = run.provenance["checkpoint_seconds"], run.history["val_accuracy"] >= 0.85
    rounds = int(reached.argmax()) + 1 if reached.any() else None
    yield {
        "Round": str(rounds or "not in 20"),
        "Seconds": f"{sum(run.provenance['round_seconds'][:rounds]) + saving:.0f}",
        "Checkpoints' share of the time": f"{saving / seconds:.1%}",
    }


def measure_alone(method: str, clients: int, images: int) -> dict[str, str]:
    size = EVERYTHING | {"clients": clients, "train_images": images}
    seconds = train(method, **size, rounds=2, warmup_rounds=1)[0].provenance["round_seconds"][-1]
    row = {"Method": method, "Clients": str(clients), "Images": f"{images:,}"}
    return row | {"Seconds a round": f"{seconds:.1f}", "Peak GB": f"{peak_gb():.1f}"}


def scaling() -> Rows:
    """Ten times the images, then ten times the clients, each in a process of its own."""
    for method in ("fedavg", "fedbeal"):
        for size in ((10, 6000), (10, 60000), (100, 60000)):
            with multiprocessing.get_context("forkserver").Pool(1) as child:
                yield child.apply(measure_alone, (method, *size))


def start() -> Rows:
    """`fedlib --help`."""
    ask = partial(subprocess.check_output, [sys.executable, "-m", "fedlib", "--help"])
    yield {"Seconds": f"{median(timed(ask) for _ in range(5)):.2f}"}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scaling, loop, methods, target, start)}
    Path("reproduced").mkdir(exist_ok=True)
    for name in sys.argv[1:] or parts:
        table = pd.DataFrame(parts[name]())
        card = "" if DEVICE.type == "cpu" else f"_{DEVICE.type}"
        table.to_csv(f"reproduced/speed_{name}{card}.csv", index=False)
        print(f"\n{name}: {parts[name].__doc__}\n\n{table.to_string(index=False)}", flush=True)
