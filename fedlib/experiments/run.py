"""`fedlib.run`: find the run's folder, and train unless it is already there."""

import hashlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from data_prep import FederatedData, InputError, build
from data_prep.containers import digest
from fedlib.experiments.fingerprint import code_fingerprint
from fedlib.experiments.plan import MethodOrName, Plan, make_plan, warn_of_unused
from fedlib.experiments.store import RECORD, Run, load_run
from fedlib.experiments.training import train
from fedlib.federation.method import Task
from fedlib.federation.rounds import Federation


def run(
    dataset: str = "colored-mnist",
    method: MethodOrName = "fedavg",
    preset: str = "tutorial",
    seed: int = 0,
    out: str | Path = "runs",
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train `method` on `dataset` and score it on the test set. Any setting is a keyword.

    The run gets a folder in `out`. The same call returns a finished run at once, and takes up an
    interrupted one, for as long as the settings, the data and the training code are unchanged.
    """
    plan = make_plan(dataset, method, preset, settings | {"seed": seed})
    warn_of_unused(settings, [plan])
    return execute(plan, out, progress)


def load_data(
    dataset: str = "colored-mnist", preset: str = "tutorial", seed: int = 0, **settings: Any
) -> FederatedData:
    """The very images that `run` trains and scores on, given the same arguments."""
    return build(make_plan(dataset, "fedavg", preset, settings | {"seed": seed}).data)


def execute(plan: Plan, out: str | Path, progress: bool = True) -> Run:
    data = build(plan.data)
    task = Task(data.classes, data.shape, len(data.clients), plan.train)
    clients = [(client.images, client.labels) for client in data.clients]
    federation = Federation(plan.method(task, plan.options), clients, plan.device)
    code = code_fingerprint(plan.method, Federation, train)

    settings = plan.settings | {"workers": None, "device": plan.device.type}
    start = digest(federation.template.state_dict().values())
    identity = json.dumps([settings, data.classes, data.fingerprint, data.copy, code, start])
    words = (Path(plan.dataset).name, plan.method_name, plan.preset, f"seed{plan.train.seed}")
    name = re.sub(r"[^\w+.-]", "-", "_".join(words))
    path = Path(out).expanduser() / f"{name}_{hashlib.sha256(identity.encode()).hexdigest()[:10]}"

    resumed = plan.train.rounds
    if not (path / RECORD).exists():
        with _lock(path):
            if not (path / RECORD).exists():
                resumed = train(plan, federation, data, path, code, progress)
    result = load_run(path, plan.method)
    result.resumed_from_round = resumed
    return result


def _lock(path: Path) -> Any:
    """Hold the run's folder. The system frees the lock of a process that dies."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the run's folder in {path.parent}: {error.strerror}."
        ) from None
    lock = FileLock(path / ".lock")
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        print(f"Another process is training {path.name}: waiting for it.", file=sys.stderr)
        return lock.acquire()
