"""The augmenter, FedBEAL and its controls."""

from copy import deepcopy

import pytest
import torch
from helpers import advance, federation, same_bits
from scipy.special import softmax
from scipy.stats import entropy

import fedlib
from fedlib.bea import enlarge, mix
from fedlib.methods import METHODS, fedbeal
from fedlib.models.classifiers import classifier


@pytest.fixture
def pair():
    torch.manual_seed(0)
    return torch.rand(2, 6, 3, 16, 16).unbind()


@pytest.fixture
def teachers():
    torch.manual_seed(1)
    return [classifier("cnn", (3, 16, 16), 4) for _ in range(2)]


def test_the_ends_of_the_modulator_give_the_two_images(pair):
    x_i, x_j = pair
    assert torch.equal(mix(x_i, x_j, torch.ones_like(x_i)), x_i)
    assert torch.equal(mix(x_i, x_j, torch.zeros_like(x_i)), x_j)
    bea = fedlib.BEA()
    torch.nn.init.constant_(bea.unet.out.bias, 100)
    assert torch.equal(bea(x_i, x_j), x_i)


@pytest.mark.parametrize("unet", ["small", "resnet18"])
@pytest.mark.parametrize("shape", [(3, 28, 28), (1, 17, 45), (3, 64, 64)])
def test_the_modulator_has_a_weight_for_each_pixel_and_channel(unet, shape):
    x_i, x_j = torch.rand(2, 2, *shape)
    modulator = fedlib.BEA(shape[0], unet).modulator(x_i, x_j)
    assert modulator.shape == x_i.shape
    assert 0 <= modulator.min() < modulator.max() <= 1


@pytest.mark.parametrize("sizes", [((14, 14), (28, 28)), ((9, 23), (17, 45)), ((1, 2), (2, 3))])
def test_enlarging_is_pytorchs_bilinear_interpolation(sizes):
    x = torch.rand(2, 3, *sizes[0])
    expected = torch.nn.functional.interpolate(x, sizes[1], mode="bilinear")
    torch.testing.assert_close(enlarge(x, *sizes[1]), expected)


def test_the_augmenter_has_a_batch_size_of_its_own(monkeypatch):
    sizes = []

    def watching(mixed, *rest, **more):
        sizes.append(len(mixed))
        return fedlib.bea_loss(mixed, *rest, **more)

    monkeypatch.setattr(fedbeal, "bea_loss", watching)
    for size in (None, 6):
        options = {"warmup_rounds": 0, "bea_steps": 5, "bea_batch_size": size}
        advance(federation("fedbeal", (24,), options), 2)
    assert sizes == [8] * 5 + [6] * 5


@pytest.mark.parametrize("reverse", [False, True])
def test_the_loss_equals_scipys_divergences(pair, reverse):
    (x_i, x_j), mixed = pair, torch.rand_like(pair[0])
    shared, own = (classifier("lenet", (3, 16, 16), 4) for _ in range(2))

    def kl(teacher, real):
        p, q = (softmax(teacher(x).detach().double().numpy(), axis=1) for x in (real, mixed))
        return (entropy(q, p, axis=1) if reverse else entropy(p, q, axis=1)).mean()

    found = fedlib.bea_loss(mixed, x_i, x_j, shared, own, 0.3, 2.0, reverse)
    assert found.item() == pytest.approx(2.0 * kl(shared, x_i) + 0.3 * kl(own, x_j), rel=1e-3)


def test_training_lowers_the_loss_and_changes_neither_teacher(pair, teachers):
    before, bea, losses = deepcopy(teachers), fedlib.BEA(), []
    optimizer = torch.optim.Adam(bea.parameters(), 0.01)
    for _ in range(15):
        optimizer.zero_grad()
        losses.append(fedlib.bea_loss(bea(*pair), *pair, *teachers))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2
    for teacher, old in zip(teachers, before, strict=True):
        assert any("running_mean" in name for name in old.state_dict())
        assert same_bits(teacher.state_dict(), old.state_dict())
        assert all(module.training for module in teacher.modules())
        assert all(w.requires_grad and w.grad is None for w in teacher.parameters())


def test_the_teachers_are_the_global_model_and_the_clients_last_one(monkeypatch):
    fed = federation("fedbeal", options={"warmup_rounds": 0, "bea_steps": 1}, model="cnn")
    advance(fed)
    shared, last = fed.server["model"], [deepcopy(state["previous"]) for state in fed.states]
    assert same_bits(
        shared, fed.method.aggregate({}, [{"model": w} for w in last], [1] * 3)["model"]
    )
    met = []

    def watching(mixed, x_i, x_j, global_model, local_model, *rest, **more):
        met.append((global_model, local_model))
        return fedlib.bea_loss(mixed, x_i, x_j, global_model, local_model, *rest, **more)

    monkeypatch.setattr(fedbeal, "bea_loss", watching)
    advance(fed)
    for (global_model, local_model), own in zip(met, last, strict=True):
        assert same_bits(global_model.state_dict(), shared)
        assert same_bits(local_model.state_dict(), own)


@pytest.mark.parametrize("pairs", ["any", "different"])
@pytest.mark.parametrize("method", ["fedbeal", "fedbeal+fedcb"])
def test_the_classifier_trains_on_what_the_clients_own_augmenter_makes(method, pairs):
    shown = []

    class Watching(METHODS[method]):
        def loss(self, client, batch):
            shown.append(batch)
            return super().loss(client, batch)

    options = {"warmup_rounds": 1, "augmented_share": 1, "bea_steps": 3, "pairs": pairs}
    fed = federation(Watching, (24,), options)
    advance(fed, 2)
    (images, labels), bea = fed.data[0], fedlib.BEA().eval()
    bea.load_state_dict(fed.states[0]["bea"])
    assert len(shown) == 6
    for batch in shown[3:]:
        assert torch.equal(batch.labels, labels[batch.rows])
        for mixed, i in zip(batch.images, batch.rows, strict=True):
            x_i, x_j = images[i].expand(24, -1, -1, -1) / 255, images / 255
            m = bea.modulator(x_i, x_j)
            errors = (m * x_i + (1 - m) * x_j - mixed).abs().amax(dim=(1, 2, 3))
            error, j = errors.min(dim=0)
            assert error < 1e-5 and j != i and (pairs == "any" or labels[j] != labels[i])


def test_the_augmenter_learns_and_goes_on_from_its_last_round():
    fed = federation("fedbeal", (24,), {"warmup_rounds": 1, "bea_steps": 2, "bea_lr": 0.001})
    weights = []
    for rounds in (2, 1):
        advance(fed, rounds)
        weights.append(fed.states[0]["bea"]["unet.out.weight"].clone())
    assert 0 < (weights[1] - weights[0]).abs().max() < 0.005  # Adam's steps are of about bea_lr
    assert fed.states[0]["bea"]["unet.down.0.1.num_batches_tracked"] == 4


def test_the_augmenter_stays_on_the_client_and_keeps_its_optimiser():
    fed = federation("fedbeal", options={"warmup_rounds": 1, "bea_steps": 2})
    assert advance(fed, 3)[-1]["bytes"] == advance(federation("fedavg"))[0]["bytes"]
    assert not same_bits(fed.states[0]["bea"], fed.states[1]["bea"])
    assert fed.states[0]["bea_optimizer"]["0/step"] == 4


@pytest.mark.parametrize("method", ["fedbeal", "mixup", "cutmix"])
def test_mixing_is_fedavg_until_the_warm_up_ends(method):
    mixing = federation(method, options={"warmup_rounds": 2, "augmented_share": 1})
    plain, same = federation("fedavg"), []
    for _ in range(3):
        advance(mixing), advance(plain)
        same.append(same_bits(mixing.server["model"], plain.server["model"]))
    assert same == [True, True, False]


@pytest.mark.parametrize(("method", "values"), [("mixup", (0.5, 1)), ("cutmix", (0, 1))])
def test_the_controls_keep_three_quarters_of_the_labelled_image(method, values):
    made = []

    class Watching(METHODS[method]):
        def modulator(self, *arguments):
            made.append(super().modulator(*arguments))
            return made[-1]

        def augment(self, client, batch):
            mixed = super().augment(client, batch)
            assert torch.equal(mixed.labels, batch.labels)
            return mixed

    advance(federation(Watching, (1600,), {"warmup_rounds": 0}))
    assert 80 < len(made) < 120  # half of 200 batches
    modulators = torch.cat(made)
    assert modulators.mean().item() == pytest.approx(0.75, abs=0.02)
    assert (modulators.min().item(), modulators.max().item()) == pytest.approx(values, abs=0.01)
