"""Each method's whole loss against its formula, so that no part can be computed and left unused."""

import pytest
import torch
from helpers import advance, client_of, federation
from torch.nn import functional as F

import fedlib
from fedlib.methods.softcon import soft_contrastive_loss
from fedlib.models.embeddings import embed


def chance_of(scores, labels):
    return scores.softmax(dim=1)[range(len(labels)), labels]


def first_weights(biased, debiased, labels):
    """W at a sample's first visit, from each network's probability of its label."""
    losses = [-p.log().detach() for p in (biased, debiased)]
    b, d = (loss / torch.stack([loss[labels == y].max() for y in labels]) for loss in losses)
    return b / (b + d)


def test_lffs_loss():
    fed = federation("lff")
    client, batch = client_of(fed)
    fed.method.optimizer(client)
    p_b, p_d = (chance_of(n(batch.images), batch.labels) for n in (fed.method.biased, client.model))
    expected = -first_weights(p_b, p_d, batch.labels) * p_d.log() + (1 - p_b**0.7) / 0.7
    torch.testing.assert_close(fed.method.loss(client, batch), expected.mean())


def test_lffs_biased_network_learns_and_is_there_in_the_next_round():
    fed = federation("lff")

    def head():
        fed.method.optimizer(client_of(fed)[0])
        return fed.method.biased.head.weight

    untrained = head()
    advance(fed)
    assert torch.equal(head(), fed.states[0]["biased"]["head.weight"])
    assert not torch.equal(head(), untrained)


def test_lee_et_als_loss_with_the_bias_features_swapped():
    fed = federation("disent", options={"swap_after": 0, "gce_weight": 2})
    client, batch = client_of(fed)
    model, y, other = client.model, batch.labels, client_of(fed)[0].rand(24).argsort()
    z_i, z_b = (encoder(batch.images) for encoder in model.encoder)
    expected, weights = 0, None
    for z, y_b in ((torch.cat([z_i, z_b], 1), y), (torch.cat([z_i, z_b[other]], 1), y[other])):
        p_i, p_b = chance_of(model.head(z), y), chance_of(model.bias_head(z), y_b)
        weights = first_weights(p_b, p_i, y) if weights is None else weights
        expected += (-weights * p_i.log() + 2 * (1 - p_b**0.7) / 0.7).mean()
    torch.testing.assert_close(fed.method.loss(client, batch), expected)


def test_softcon_contrasts_the_samples_that_it_draws_by_their_bias_features(monkeypatch):
    monkeypatch.setattr("fedlib.methods.softcon.random_view", lambda images, _: images)
    fed = federation("softcon")
    client, batch = client_of(fed)
    fed.method.begin(client)
    fed.method.chances = 1.0 * (torch.arange(24) < 12)
    taken, take = [], client.take
    client.take = lambda rows: taken.append(rows) or take(rows)
    found, views = fed.method.loss(client, batch), take(taken[0].repeat(2))
    assert views.rows.max() < 12
    bias = client.state["bias"]["features"][views.rows]
    term = soft_contrastive_loss(client.model.encoder(views.images), views.labels, bias, 0.07)
    assert term > 1
    torch.testing.assert_close(
        found, F.cross_entropy(client.model(batch.images), batch.labels) + term
    )


@pytest.mark.parametrize("method", ["fedbeal", "fedbeal+fedcb"])
def test_the_augmenters_first_step_has_both_terms_at_their_weights(method):
    options = {"warmup_rounds": 0, "bea_steps": 1, "bias_weight": 0.3, "semantic_weight": 2}
    fed = federation(method, (2, 24), options, lr=0.1)
    advance(fed)
    client, batch = client_of(fed, 2)
    x_i, x_j = batch.images, batch.images.flip(0)
    mixed = client.network("bea", fedlib.BEA)(x_i, x_j)

    def kl(weights, real):
        p, q = (fed.model_from(weights, {})(x).double().softmax(dim=1) for x in (real, mixed))
        return (p * (p / q).log()).sum(dim=1).mean().item()

    expected = 2 * kl(fed.server["model"], x_i) + 0.3 * kl(client.state["previous"], x_j)
    fed.method.begin(client)
    assert client.log["bea_loss"][0].item() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("method", ["fedcb", "fedbeal+fedcb"])
def test_fedcbs_loss_from_the_texts_of_the_classes(method):
    fed = federation(method, options={"tau": 40})
    client, batch = client_of(fed)
    e = torch.stack([embed(fedlib.prompt_bank().fill(name), "minilm") for name in "012"])
    backbone, projection, _ = client.model.encoder
    h = F.normalize(projection(backbone(batch.images)))
    spread = 40**2 / 2 * h.square() @ e.var(dim=1).T
    expected = F.cross_entropy(40 * h @ e.mean(dim=1).T + spread, batch.labels)
    expected += spread[range(24), batch.labels].mean()
    torch.testing.assert_close(fed.method.loss(client, batch), expected)
