"""Any method as a Flower `ServerApp` and `ClientApp`. `examples/flower` is the app to run.

The server runs the same round loop as on one machine, with its visits sent as messages. A client's
state lives in its node's `context.state`, and is never sent.
"""

import shlex
import time
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from functools import partial
from threading import Event
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedlib.federation.bundles import Bundle
from fedlib.federation.devices import worker_pool
from fedlib.federation.packing import pack, unpack
from fedlib.federation.rounds import Federation, Visit
from fedlib.models.classifiers import Classifier
from fedlib.remote import require
from fedlib.runs.plan import Plan, make_plan
from fedlib.runs.run import Prepared, complete, prepare
from fedlib_support.errors import InputError, RunError

require("flwr", "flower")

from flwr.app import Array, ArrayRecord, Context, Message, RecordDict  # noqa: E402
from flwr.clientapp import ClientApp  # noqa: E402
from flwr.serverapp import Grid, ServerApp  # noqa: E402

server_app, client_app = ServerApp(), ClientApp()


def _plan(context: Context) -> Plan:
    config = {name: str(value) for name, value in context.run_config.items()}
    settings = dict(pair.partition("=")[::2] for pair in shlex.split(config["settings"]))
    return make_plan(
        config["dataset"], config["method"], config["preset"], {"seed": config["seed"]} | settings
    )


def _record(bundle: Bundle, notes: Any = None) -> ArrayRecord:
    return ArrayRecord({"packed": Array(np.frombuffer(pack({"": bundle}, notes), np.uint8))})


def _read(records: RecordDict, device: torch.device) -> tuple[Bundle, Any]:
    if "fedlib" not in records:
        return {}, None
    bundles, notes = unpack(records.array_records["fedlib"]["packed"].numpy().tobytes(), device)
    return bundles[""], notes


class FlowerFederation(Federation):
    resumable = False  # the clients' states are not here to be saved

    def __init__(self, grid: Grid, timeout: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.grid, self.timeout, self.nodes = grid, timeout, dict[int, int]()
        self.personal = bool(self.method.personal(self.template))
        if self.personal and self.settings.select != "last":
            raise InputError("On Flower, a method with a model a client needs select=last.")

    def meet(self, fingerprint: str) -> None:
        """Wait for a node for each client, and check that all have the same data set."""
        wanted, deadline = len(self.data), time.monotonic() + self.timeout
        while len(nodes := list(self.grid.get_node_ids())) < wanted:
            if time.monotonic() > deadline:
                raise RunError(f"{len(nodes)} SuperNodes came, but clients is {wanted}.")
            time.sleep(1)
        answers = [notes for _, notes in self._ask("query", nodes, {})]
        self.nodes = {answer["client"]: node for node, answer in zip(nodes, answers, strict=True)}
        if sorted(answer["client"] for answer in answers) != list(range(wanted)):
            raise InputError(f"The nodes' client numbers must be 0 to {wanted - 1}, each once.")
        if strangers := [answer["client"] for answer in answers if answer["data"] != fingerprint]:
            raise InputError(f"Clients {strangers} have other data than the server.")

    def visits(self, chosen: list[int], broadcast: Bundle, pool: Executor) -> list[Visit]:
        replies = self._ask("train", [self.nodes[k] for k in chosen], broadcast, self.round)
        return [Visit(reply, {}, log, {}) for reply, log in replies]

    def models(self) -> list[Classifier]:
        return [] if self.personal else super().models()

    def predict(self, models: list[Classifier], images: Tensor, pool: Executor) -> Tensor:
        if not self.personal:
            return super().predict(models, images, pool)
        question = {"model": self.server["model"], "held_out": {"images": images}}
        replies = self._ask("evaluate", [self.nodes[k] for k in sorted(self.nodes)], question)
        return torch.cat([reply["held_out"]["classes"] for reply, _ in replies])

    def _ask(
        self, kind: str, nodes: list[int], bundle: Bundle, notes: Any = None
    ) -> list[tuple[Bundle, Any]]:
        content = RecordDict({"fedlib": _record(bundle, notes)})
        messages = [Message(content, node, kind, ttl=self.timeout) for node in nodes]
        replies = {
            r.metadata.src_node_id: r
            for r in self.grid.send_and_receive(messages, timeout=self.timeout)
        }
        for node in nodes:
            if node not in replies or replies[node].has_error():
                reason = replies[node].error.reason if node in replies else "no answer in time"
                raise RunError(f"SuperNode {node} failed in round {self.round + 1}: {reason}")
        return [_read(replies[node].content, self.device) for node in nodes]


@server_app.main()
def serve(grid: Grid, context: Context) -> None:
    job = prepare(
        _plan(context), partial(FlowerFederation, grid, float(context.run_config["timeout"]))
    )
    assert isinstance(job.federation, FlowerFederation)
    job.federation.meet(job.data.fingerprint)
    run = complete(job, str(context.run_config["out"]), progress=False)
    print(run.metrics, run.path, sep="\n")


def _wake(context: Context) -> tuple[Prepared, int]:
    """Each message starts a fresh process, which sets the run up and recalls its client's state."""
    job, index = prepare(_plan(context)), context.node_config.get("client")
    if not isinstance(index, int) or index not in range(len(job.data.clients)):
        raise InputError(
            "Start each SuperNode with --node-config client=K, "
            f"K from 0 to {len(job.data.clients) - 1}."
        )
    job.federation.states[index] = _read(context.state, job.plan.device)[0]
    return job, index


def _one_worker(plan: Plan) -> AbstractContextManager[Executor]:
    s = plan.train
    return worker_pool(1, s.threads, plan.device, s.precision, s.deterministic)


def _answer(message: Message, bundle: Bundle, notes: Any = None) -> Message:
    return Message(RecordDict({"fedlib": _record(bundle, notes)}), reply_to=message)


@client_app.query()
def introduce(message: Message, context: Context) -> Message:
    job, index = _wake(context)
    return _answer(message, {}, {"client": index, "data": job.data.fingerprint})


@client_app.train()
def train(message: Message, context: Context) -> Message:
    job, index = _wake(context)
    broadcast, job.federation.round = _read(message.content, job.plan.device)
    with _one_worker(job.plan):
        visit = job.federation.visit(index, broadcast, Event())
    context.state["fedlib"] = _record(visit.state)
    # The snapshot stays here: it pictures the client's images.
    return _answer(message, visit.reply, visit.log)


@client_app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    job, index = _wake(context)
    question, federation = _read(message.content, job.plan.device)[0], job.federation
    model = federation.model_from(question["model"], federation.states[index]).eval()
    with _one_worker(job.plan) as pool:
        classes = federation.predict([model], question["held_out"]["images"], pool)
    return _answer(message, {"held_out": {"classes": classes}})
