"""`fedlib.run`: find the run's folder, and train unless it is already there."""

import hashlib
import json
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from data_prep import FederatedData, build
from data_prep.containers import digest
from fedlib.federation.method import Method, Task
from fedlib.federation.rounds import DivergedError, Federation
from fedlib.federation.settings import TrainSettings
from fedlib.models.classifiers import Shape
from fedlib.runs.checkpoint import Checkpoint
from fedlib.runs.fingerprint import code_fingerprint
from fedlib.runs.memory import explaining_memory
from fedlib.runs.plan import MethodOrName, Plan, make_plan, warn_of_unused
from fedlib.runs.scoring import Scorer
from fedlib.runs.store import DIVERGED, RECORD, Run, load_run, write_record
from fedlib.runs.training import Timer, record_of, train
from fedlib_support.errors import InputError


def run(
    dataset: str | Path = "colored-mnist",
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
    dataset: str | Path = "colored-mnist", preset: str = "tutorial", seed: int = 0, **settings: Any
) -> FederatedData:
    """The very images that `run` trains and scores on, given the same arguments."""
    return build(make_plan(dataset, "fedavg", preset, settings | {"seed": seed}).data)


@dataclass
class Prepared:
    """A run that is ready to train. Its folder's `name` hashes all that decides the result."""

    plan: Plan
    data: FederatedData | Scorer
    federation: Federation
    code: str
    name: str


def prepare(plan: Plan, make_federation: Callable[..., Federation] = Federation) -> Prepared:
    with explaining_memory(plan):
        data = build(plan.data)
    if data.site_names:
        if unused := [name for name in ("clients", "alpha") if name in plan.given]:
            warnings.warn(
                f"Ignored, as the sites are the clients: {', '.join(unused)}.", stacklevel=2
            )
        plan = replace(
            plan, data=plan.data.model_copy(update={"clients": len(data.clients), "alpha": None})
        )
    method = method_for(
        plan, data.classes, data.shape, len(data.attribute_names), len(data.clients)
    )
    clients = [(client.images, client.labels) for client in data.clients]
    told = [[client.attributes for client in data.clients]] if method.reads_attributes else []
    with explaining_memory(plan):
        federation = make_federation(method, clients, plan.device, *told)
    return named(plan, data, federation)


def method_for(
    plan: Plan, classes: list[str], shape: Shape, attributes: int, clients: int
) -> Method:
    if plan.method.reads_attributes and not attributes:
        raise InputError(
            f"{plan.method_name} reads the bias attributes, and {plan.dataset} has none. Give a "
            "manifest with an attribute column, or set a recipe."
        )
    task = Task(classes, shape, clients, plan.train, attributes, plan.network)
    return plan.method(task, plan.options)


def named(plan: Plan, data: FederatedData | Scorer, federation: Federation) -> Prepared:
    roots = [plan.method, type(federation), train, TrainSettings, *filter(None, [plan.network])]
    code = code_fingerprint(*roots)
    settings = plan.settings | {"workers": None, "device": plan.device.type}
    # The first weights hold whatever a method took from prompts and text encoders.
    start = digest(federation.template.state_dict().values())
    identity = json.dumps([settings, data.describe(), code, start]).encode()
    words = (Path(plan.dataset).name[:60], plan.method_name[:60], plan.preset)
    name = re.sub(r"[^\w+.-]", "-", "_".join([*words, f"seed{plan.train.seed}"]))
    name = name.encode()[:200].decode(errors="ignore").lstrip("-.+")  # not a flag, and not hidden
    hashed = hashlib.sha256(identity).hexdigest()[:10]
    return Prepared(plan, data, federation, code, f"{name}_{hashed}")


def execute(plan: Plan, out: str | Path, progress: bool = True) -> Run:
    return complete(prepare(plan), out, progress)


def complete(job: Prepared, out: str | Path, progress: bool, timer: Timer | None = None) -> Run:
    path, resumed = Path(out).expanduser() / job.name, job.plan.train.rounds
    reused = (path / RECORD).exists()
    if not reused:
        with _lock(path):
            reused = (path / RECORD).exists()
            if not reused:
                resumed = _train(job, path, progress, timer)
    run = replace(finished_run(path, job.plan), resumed_from_round=resumed, reused=reused)
    Checkpoint(path).remove()
    return run


def finished_run(path: Path, plan: Plan) -> Run:
    """Open it, refuse it if it is damaged, and warn if its scores are not the method's."""
    run = load_run(path, plan.method, plan.network)
    run.check()
    if run.caveat:
        warnings.warn(run.caveat.removeprefix("N/A: "), stacklevel=2)
    return run


def _train(job: Prepared, path: Path, progress: bool, timer: Timer | None) -> int:
    try:
        with explaining_memory(job.plan):
            return train(job.plan, job.federation, job.data, path, job.code, progress, timer)
    except DivergedError as error:  # it leaves a record, so that a report counts this seed
        write_record(path / DIVERGED, record_of(job.plan, job.data, f"diverged: {error}"))
        raise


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
