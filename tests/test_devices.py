"""The GPU path: on meta tensors, under CPU autocast, and on a card if there is one."""

from contextlib import nullcontext

import pytest
import torch
from helpers import advance, federation, results_of, smoke
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fedlib
from fedlib.federation import client as client_module
from fedlib.federation.client import Client
from fedlib.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")

META, aten = torch.device("meta"), torch.ops.aten
OPTIONS = {
    "warmup_rounds": 0,
    "augmented_share": 1,
    "swap_after": 0,
    "pairs": "different",
    "colour_jitter": 1,
}


def options_of(method):
    return {k: v for k, v in OPTIONS.items() if k in METHODS[method].Options.model_fields}


class LikeACard(TorchDispatchMode):
    """Refuses an operation on tensors of two devices, and counts the times that the host waits."""

    waits = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.ndim]
        if operation is not aten.copy_.default and len({t.device for t in tensors}) > 1:
            raise RuntimeError(f"{operation} got tensors of two devices")
        if operation is aten._to_copy.default and args[0].is_meta:  # noqa: SIM102
            if str(kwargs.get("device")) == "cpu":
                self.waits += 1
                return torch.ones(args[0].shape, dtype=args[0].dtype)
        return operation(*args, **kwargs)  # .item() on a meta tensor raises by itself


def waits_in_two_rounds(method, monkeypatch, options=None):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    fed = federation(method, (24,), options, META, model="cnn", rounds=2)
    with LikeACard() as card:
        for round_ in (1, 2):
            sent = fed.method.broadcast(fed.server)
            model = fed.model_from(sent["model"], fed.states[0])
            client = Client(0, round_, fed.settings, *fed.data[0], model, sent, fed.states[0])
            fed.server = fed.method.aggregate(fed.server, [fed.method.update(client)], [24])
            assert len(client.log["loss"]) == 3
    return card.waits


@pytest.mark.parametrize("method", METHODS)
def test_every_tensor_is_on_the_device_and_no_step_waits(method, monkeypatch):
    # SoftCon fetches its sampling weights once a round, before the first step.
    expected = 2 if method == "softcon" else 0
    assert waits_in_two_rounds(method, monkeypatch, options_of(method)) == expected


@pytest.mark.parametrize(
    ("mistake", "message"),
    [(lambda x: x + torch.ones(x.shape), "two devices"), (lambda x: x / x.max().item(), "meta")],
)
def test_that_check_catches_mistakes(mistake, message, monkeypatch):
    class Careless(fedlib.Method):
        def augment(self, client, batch):
            return batch._replace(images=mistake(batch.images))

    with pytest.raises(RuntimeError, match=message):
        waits_in_two_rounds(Careless, monkeypatch)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_in_bfloat16(method, monkeypatch):
    def losses():
        fed = federation(method, (16,), options_of(method), model="cnn", lr=0.001)
        return [row["loss"] for row in advance(fed, 2)]

    exact = losses()
    monkeypatch.setattr(client_module, "autocast", lambda *_: torch.autocast("cpu", torch.bfloat16))
    rough = losses()
    assert rough != exact and rough == pytest.approx(exact, rel=0.1)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.parametrize("method", METHODS)
def test_the_card_agrees_with_the_cpu(method, precision):
    here, there = (smoke(method, device=d, precision=precision, lr=0.001) for d in ("cpu", "cuda"))
    expected = pytest.approx(
        here.history["loss"].tolist(), rel=0.1 if precision == "auto" else 0.02
    )
    assert there.history["loss"].tolist() == expected
    assert there.provenance["device"] == "cuda"


@pytest.mark.gpu
def test_streamed_images_give_the_same_bits(monkeypatch):
    resident = smoke(device="cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (0, 0))
    assert federation("fedavg", device=torch.device("cuda")).data[0][0].is_cpu
    assert results_of(smoke(device="cuda", out="streamed")) == results_of(resident)
