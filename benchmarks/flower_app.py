"""Flower's own FedAvg strategy around the plain loop's training. `flower_fedavg.py` runs it."""

import time
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from plain_loop import plain_epoch, plain_lenet
from safetensors.torch import load_file
from torch.utils.data import TensorDataset

server = ServerApp()
client = ClientApp()


@server.main()
def serve(grid: Grid, context: Context) -> None:
    """Writes the seconds of all rounds but a first, in which the nodes fetch the app."""
    clients, rounds = (int(context.run_config[name]) for name in ("clients", "rounds"))
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    ends = []

    def note_the_time(*_: object) -> None:
        ends.append(time.perf_counter())

    weights = ArrayRecord(plain_lenet().state_dict())
    result = strategy.start(grid, weights, 1 + rounds, evaluate_fn=note_the_time)
    shares = [metrics["trained"] for metrics in result.train_metrics_clientapp.values()]
    if len(shares) <= rounds or not all(map(all, shares)):
        raise RuntimeError("Some node did not train in some round.")
    Path(str(context.run_config["folder"]), "seconds").write_text(str(ends[-1] - ends[1]))


@client.train()
def train(message: Message, context: Context) -> Message:
    number, config = context.node_config["client"], context.run_config
    own, model = load_file(Path(str(config["folder"]), f"{number}.safetensors")), plain_lenet()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    plain_epoch(model, TensorDataset(own["images"] / 255, own["labels"]), torch.device("cpu"))
    trained = [float(k == number) for k in range(int(config["clients"]))]
    metrics = MetricRecord({"num-examples": len(own["labels"]), "trained": trained})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
