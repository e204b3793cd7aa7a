"""Speed and memory on Colored MNIST with LeNet. Give parts' names to run only those."""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from plain_loop import plain_fedavg, plain_lenet
from torch.utils.data import TensorDataset

import fedlib
from fedlib.experiments.plan import make_plan
from fedlib.experiments.provenance import hardware
from fedlib.experiments.run import complete, prepare
from fedlib.federation.devices import find_device, usable_cores
from fedlib.methods import METHODS
from fedlib.models.classifiers import classifier

warnings.filterwarnings("ignore", "At bias_ratio")


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def train(method: str, preset: str, **settings: Any) -> tuple[fedlib.Run, float]:
    """A fresh run, and its seconds: with evaluation and all saving, but not data loading."""
    job = prepare(make_plan("colored-mnist", method, preset, settings))
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        run = complete(job, out, progress=False)
        seconds = time.perf_counter() - start
        _ = run.history  # read it while the folder is there
    return run, seconds


def loop(rounds: int = 3, repeats: int = 3) -> None:
    """Training images a second, by turns with a plain loop. A first turn only warms up."""
    data = fedlib.load_data("colored-mnist", "cpu")
    clients = [TensorDataset(own.floats(), own.labels) for own in data.clients]
    networks = {
        "plain": plain_lenet(),
        "plain, fedlib's layers": classifier("lenet", data.shape, 10),
    }
    torch.set_num_threads(usable_cores())
    for device in dict.fromkeys([torch.device("cpu"), find_device("auto")]):
        turns = [
            {"fedlib": train("fedavg", "cpu", rounds=count, device=str(device))[1]}
            | {
                n: timed(partial(plain_fedavg, m, clients, count, device))
                for n, m in networks.items()
            }
            for count in (1, *[rounds] * repeats)
        ][1:]
        print(f"| {hardware(device)} | Images a second | fedlib's gain |\n|---|--:|--:|")
        for name in turns[0]:
            speed = rounds * sum(map(len, clients)) / median(turn[name] for turn in turns)
            gains = [turn[name] / turn["fedlib"] for turn in turns]
            spread = f"({min(gains):.2f} to {max(gains):.2f})"
            print(f"| {name} | {speed:,.0f} | {median(gains):.2f} {spread} |")


def methods() -> None:
    """A round after the warm-up, with 20,000 images on 10 clients."""
    print("| Method | Seconds a round | MB sent a round |\n|---|--:|--:|")
    for method in METHODS:
        run, _ = train(method, "tutorial", rounds=3, warmup_rounds=1, bias_epochs=1)
        seconds, sent = median(run.provenance["round_seconds"][1:]), run.history["bytes"].iloc[-1]
        print(f"| `{method}` | {seconds:.1f} | {sent / 1e6:.1f} |")


def target() -> None:
    """FedBEAL's time to 85% on validation images, with 54,000 training images at β = 0.999."""
    run, seconds = train("fedbeal", "cpu", rounds=20, validation=0.1)
    history, saving = run.history, run.provenance["checkpoint_seconds"]
    history["seconds"] = run.provenance["round_seconds"]
    history["seconds"] = history["seconds"].cumsum() + saving
    reached = history[history["val_accuracy"] >= 0.85].head(1)
    print(reached[["round", "seconds", "val_accuracy"]] if len(reached) else "Not in 20 rounds.")
    print(f"Checkpoints took {saving / seconds:.1%} of the run's {seconds:.0f} s.")


def measure_alone(method: str, clients: int, images: int) -> None:
    run, _ = train(method, "cpu", rounds=2, warmup_rounds=1, clients=clients, train_images=images)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    seconds = run.provenance["round_seconds"][-1]
    print(f"| `{method}` | {clients} | {images:,} | {seconds:.1f} | {peak / 1e9:.2f} |", flush=True)


def scaling() -> None:
    """Ten times the images, then ten times the clients, each in a process of its own."""
    print("| Method | Clients | Images | Seconds a round | Peak GB |\n|---|--:|--:|--:|--:|")
    for method in ("fedavg", "fedbeal"):
        for size in ((10, 6000), (10, 60000), (100, 60000)):
            context = multiprocessing.get_context("forkserver")
            child = context.Process(target=measure_alone, args=(method, *size))
            child.start()
            child.join()


def start() -> None:
    """`fedlib --help`."""
    ask = partial(subprocess.check_output, [sys.executable, "-m", "fedlib", "--help"])
    print(f"{median(timed(ask) for _ in range(5)):.2f} s")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    parts = {part.__name__: part for part in (scaling, loop, methods, target, start)}
    for name in sys.argv[1:] or parts:
        print(f"\n{name}: {parts[name].__doc__}\n")
        parts[name]()
