"""Small federations, image folders and servers for the tests."""

import socket
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image

import fedlib
from fedlib.federation.client import Client
from fedlib.federation.devices import worker_pool
from fedlib.federation.method import Task
from fedlib.federation.rounds import Federation
from fedlib.federation.settings import TrainSettings
from fedlib.methods import METHODS

CPU = torch.device("cpu")


def smoke(method="fedavg", dataset="colored-mnist", **settings):
    return fedlib.run(dataset, method, "smoke", progress=False, **{"device": "cpu"} | settings)


def federation(method, sizes=(24, 24, 24), options=None, device=CPU, data=None, **settings):
    """A federation on random 16 px images of the classes 0, 1 and 2."""
    generator = torch.Generator().manual_seed(0)
    data = data or [
        (
            torch.randint(256, (size, 3, 16, 16), generator=generator, dtype=torch.uint8),
            torch.randint(3, (size,), generator=generator),
        )
        for size in sizes
    ]
    method = METHODS.get(method, method)
    task = Task(
        list("012"), (3, 16, 16), len(data), TrainSettings(**{"batch_size": 8} | settings), 2
    )
    attributes = [torch.arange(len(y)) % 2 for _, y in data] if method.reads_attributes else None
    return Federation(method(task, method.Options(**options or {})), data, device, attributes)


def advance(federation, rounds=1):
    with worker_pool(1, 1, federation.device) as pool:
        return [federation.step(pool)[0] for _ in range(rounds)]


def client_of(fed, round_=1):
    """Client 0 at the start of a round, and a batch of all its images."""
    model = fed.model_from(fed.server["model"], {})
    client = Client(0, round_, fed.settings, *fed.data[0], model, fed.server, fed.states[0])
    if fed.method.reads_attributes:
        client.attributes = torch.arange(len(client)) % 2
    return client, client.take(torch.arange(len(client)))


def same_bits(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[n], second[n]) for n in first)


def results_of(run):
    """The bytes of every file of a run but its record, which holds times."""
    return {f.name: f.read_bytes() for f in run.path.glob("[!.]*") if f.name != "run.json"}


def picture(seed, size=(20, 20)):
    pixels = np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    return Image.fromarray(pixels)


def write_images(root, folders, each=3, suffix=".png"):
    """`each` different images in every one of `folders`."""
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        for k in range(each):
            picture([number, k]).save(root / folder / f"{k}{suffix}")
    return root


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


@contextmanager
def process(*command, **options):
    """A child process that does not outlive the block."""
    child = subprocess.Popen(list(map(str, command)), text=True, **options)
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(15)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
