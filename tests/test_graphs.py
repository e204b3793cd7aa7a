"""Steps that are replayed as CUDA graphs give what the same steps give in Python."""

import gc
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from helpers import advance, federation, results_of, same_bits, smoke

from fedlib.federation import graphs
from fedlib.federation.client import Client
from fedlib.federation.rounds import Federation
from fedlib.methods import METHODS

REPLAYABLE = [name for name, method in METHODS.items() if method.replayable]
CARD = {"device": "cuda", "deterministic": True, "batch_size": 16}


def test_a_subclass_is_replayed_only_if_it_says_so_itself():
    class Silent(METHODS["fedavg"]):
        pass

    class Declared(Silent):
        replayable = True

    assert (Silent.replayable, Declared.replayable) == (False, True)
    assert set(METHODS) - set(REPLAYABLE) == {"scaffold", "softcon", "disent", "groupdro"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [({}, True), ({"cuda_graphs": False}, False), ({"model": "timm/resnet18"}, False)],
)
def test_graphs_need_a_card_a_built_in_network_and_the_setting(change, expected):
    fed = federation("fedavg")
    assert not fed.replays
    fed.device, fed.settings = torch.device("cuda"), fed.settings.model_copy(update=change)
    assert fed.replays == expected


def draws_or_records_in_a_step(method, monkeypatch):
    """What a replay would leave out, as far as the client sees it."""
    options = {"warmup_rounds": 0, "pairs": "different", "bea_optimizer": "sgd", "swap_after": 0}
    options = {n: v for n, v in options.items() if n in METHODS[method].Options.model_fields}
    fed, update, changed = federation(method, (24,), options), METHODS[method].update, []

    def watched(self, client):
        def state():
            return client.generator.get_state().tolist(), sum(map(len, client.log.values()))

        def replay(function, *inputs):
            before, output = state(), function(*inputs)
            changed.append(state() != before)
            return output

        client.replay = replay
        return update(self, client)

    monkeypatch.setattr(METHODS[method], "update", watched)
    advance(fed, 2)
    assert changed
    return any(changed)


@pytest.mark.parametrize("method", [*REPLAYABLE, "softcon", "disent"])
def test_a_replayable_step_neither_draws_nor_records(method, monkeypatch):
    assert draws_or_records_in_a_step(method, monkeypatch) == (method not in REPLAYABLE)


def pretend_to_have_a_card(monkeypatch):
    """A graph then calls its function on the recorded inputs. Returns the list of replays."""
    replays = []

    def record(function, inputs):
        output = torch.empty(0)

        def replay():
            replays.append(function.__name__)
            output.set_(function(*inputs))

        return graphs.Recording(SimpleNamespace(replay=replay), inputs, output)

    monkeypatch.setattr(graphs, "record", record)
    monkeypatch.setattr(Federation, "replays", True)
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, lambda _: Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    return replays


MIXING = {"warmup_rounds": 0, "augmented_share": 1, "bea_optimizer": "sgd", "bea_steps": None}


def test_each_full_batch_but_the_first_is_replayed_on_its_own_images(monkeypatch):
    plain, replayed = (federation("fedbeal", (28,), MIXING) for _ in range(2))
    history = advance(plain, 2)
    replays = pretend_to_have_a_card(monkeypatch)
    assert advance(replayed, 2) == history
    assert same_bits(replayed.server["model"], plain.server["model"])
    # Batches of 8, 8, 8 and 4: the classifier's in both rounds, and the augmenter's in the second
    assert (replays.count("step_on"), replays.count("modulator")) == (6, 2)


def test_a_clients_networks_are_freed_without_the_garbage_collector(monkeypatch):
    def clients():
        return sum(type(thing) is Client for thing in gc.get_objects())

    pretend_to_have_a_card(monkeypatch)
    fed = federation("fedbeal", (24,), MIXING)
    advance(fed)
    gc.collect()
    gc.disable()
    try:
        before = clients()
        advance(fed, 2)
        assert clients() == before
    finally:
        gc.enable()


@pytest.fixture
def recorded(monkeypatch):
    names, record = set(), graphs.record

    def noting(function, inputs):
        names.add(function.__name__)
        return record(function, inputs)

    monkeypatch.setattr(graphs, "record", noting)
    return names


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("method", "settings"),
    [(method, {"model": "cnn"}) for method in REPLAYABLE]
    + [
        ("fedavg", {"model": "resnet18", "augment": "crop-flip", "keep_momentum": True}),
        ("fedcb", {"model": "cnn", "precision": "float32", "local_epochs": 2}),
        ("fedbeal", {"bea_optimizer": "sgd", "bea_steps": 5, "pairs": "different"}),
        ("fedbeal", {"bea_optimizer": "sgd", "bea_steps": None, "unet": "resnet18-full"}),
    ],
)
def test_graphs_change_no_bit_on_one_stream_or_several(method, settings, recorded):
    plain = results_of(smoke(method, **CARD, **settings, cuda_graphs=False))
    assert not recorded
    for workers in (1, 3):
        run = smoke(method, **CARD, **settings, workers=workers, out=f"with{workers}")
        assert results_of(run) == plain
    assert recorded == {"step_on"} | ({"modulator"} if "fedbeal" in method else set())


@pytest.mark.gpu
def test_graphs_take_no_more_memory_round_by_round(monkeypatch):
    reserved, step = [], Federation.step

    def measured(self, pool):
        reserved.append(torch.cuda.memory_reserved())
        return step(self, pool)

    monkeypatch.setattr(Federation, "step", measured)
    smoke(**CARD, rounds=30, workers=1)
    assert reserved[-1] <= reserved[10] + 2**22
