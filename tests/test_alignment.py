"""FedCB's Gaussians, its bound, and training against a frozen head."""

import numpy as np
import pytest
import torch
from helpers import advance, federation, same_bits
from scipy.special import logsumexp
from torch.nn import functional as F

from fedlib import InputError, alignment_loss, sampled_loss
from fedlib.alignment import GaussianHead, class_gaussians


def case(seed, full=False, dtype=torch.float64):
    """Features, labels, means and covariances, of sizes that the seed picks."""
    torch.manual_seed(seed)
    count, classes, width = torch.randint(2, 8, (3,)).tolist()
    embeddings = torch.randn(classes, 1, width) + torch.rand(()) * torch.randn(classes, 4, width)
    features = F.normalize(torch.randn(count, width, dtype=dtype))
    return features, torch.randint(classes, (count,)), *class_gaussians(embeddings.to(dtype), full)


def test_the_gaussians_equal_numpys():
    embeddings = torch.randn(3, 7, 5, dtype=torch.float64)
    unit = embeddings.numpy() / np.linalg.norm(embeddings.numpy(), axis=2, keepdims=True)
    mean, diagonal = class_gaussians(embeddings)
    np.testing.assert_allclose(mean, unit.mean(axis=1))
    np.testing.assert_allclose(diagonal, unit.var(axis=1, ddof=1))
    np.testing.assert_allclose(class_gaussians(embeddings, True)[1], [np.cov(e.T) for e in unit])
    assert not class_gaussians(embeddings[:, :1])[1].any()


@pytest.mark.parametrize("seed", range(5))
def test_the_loss_equals_the_papers_formula(seed):
    h, y, mean, sigma = case(seed, full=True)
    tau, terms = 6.0, []
    for h_i, y_i in zip(h.numpy(), y.tolist(), strict=True):
        spreads = [tau**2 / 2 * h_i @ s @ h_i for s in sigma.numpy()]
        scores = tau * mean.numpy() @ h_i + spreads
        terms.append(logsumexp(scores) - scores[y_i] + spreads[y_i])
    assert alignment_loss(h, y, mean, sigma, tau).item() == pytest.approx(np.mean(terms))


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_is_never_under_the_sampled_loss(seed):
    arguments = (*case(seed, full=seed % 2 == 1), (0.5, 2, 5, 12, 30)[seed % 5])
    draws = torch.stack([sampled_loss(*arguments, samples=1000) for _ in range(12)])
    assert alignment_loss(*arguments) >= draws.mean() - 4 * draws.std() / 12**0.5 - 1e-12


@pytest.mark.parametrize("full", [False, True])
def test_the_sampled_loss_equals_quadrature(full):
    """hᵀe is a normal variable in one dimension, so the expectation is a plain integral."""
    h, y, mean, sigma = case(3, full)
    tau, matrices = 3.0, sigma if full else torch.diag_embed(sigma)
    m, v = tau * h @ mean.T, tau**2 * torch.einsum("nd,kde,ne->nk", h, matrices, h)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    terms = []
    for m_i, v_i, y_i in zip(m.numpy(), v.numpy(), y.tolist(), strict=True):
        others = np.delete(np.exp(m_i + v_i / 2), y_i).sum()
        own = m_i[y_i] + np.sqrt(v_i[y_i]) * nodes
        terms.append(np.average(np.log1p(others / np.exp(own)), weights=weights))
    found = sampled_loss(h, y, mean, sigma, tau, samples=100_000)
    assert found.item() == pytest.approx(np.mean(terms), abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_without_variance_both_losses_are_cross_entropy(seed):
    h, y, mean, sigma = case(seed)
    expected = F.cross_entropy(7.0 * 3 * h @ mean.T, y)  # the features are used as given
    torch.testing.assert_close(alignment_loss(3 * h, y, mean, 0 * sigma, 7.0), expected)
    torch.testing.assert_close(sampled_loss(3 * h, y, mean, 0 * sigma, 7.0), expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_diagonal_and_full_forms_agree(seed):
    h, y, mean, sigma = case(seed)
    full = alignment_loss(h, y, mean, torch.diag_embed(sigma), 9.0)
    torch.testing.assert_close(alignment_loss(h, y, mean, sigma, 9.0), full)


@pytest.mark.parametrize("full", [False, True])
def test_gradcheck(full):
    h, y, mean, sigma = case(0, full)
    inputs = [tensor.requires_grad_() for tensor in (h, mean, sigma)]
    assert torch.autograd.gradcheck(lambda h, m, s: alignment_loss(h, y, m, s, 4.0), inputs)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_stable_at_tau_100(full, autocast):
    h, y, mean, sigma = case(1, full)
    exact = alignment_loss(h.requires_grad_(), y, mean, sigma, 100.0)
    single = h.detach().float().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        loss = alignment_loss(single, y, mean.float(), sigma.float(), 100.0)
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(exact.item(), rel=1e-5)
    gradients = torch.autograd.grad([loss, exact], [single, h])
    torch.testing.assert_close(gradients[0].double(), gradients[1], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("covariance", ["diagonal", "full", "none"])
def test_the_head_computes_the_same_loss(covariance):
    embeddings, h, y = torch.randn(3, 5, 8), F.normalize(torch.randn(6, 8)), torch.arange(6) % 3
    mean, sigma = class_gaussians(embeddings, covariance == "full")
    expected = alignment_loss(h, y, mean, sigma * (covariance != "none"), 5.0)
    torch.testing.assert_close(GaussianHead(embeddings, 5.0, covariance).loss(h, y), expected)


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"Expected covariance .* got \(3, 3\)"):
        alignment_loss(torch.ones(2, 4), torch.arange(2), torch.ones(3, 4), torch.ones(3, 3), 1)


@pytest.mark.parametrize("method", ["fedcb", "frozen-random", "frozen-etf", "fedbeal+fedcb"])
def test_the_head_is_never_trained_or_sent(method):
    fed = federation(method, weight_decay=0.1)
    head, replies = {n: w.clone() for n, w in fed.template.head.state_dict().items()}, []
    finish = type(fed.method).finish

    class Watching(type(fed.method)):
        def finish(self, client):
            assert same_bits(client.model.head.state_dict(), head)
            replies.append(finish(self, client))
            return replies[-1]

    fed.method.__class__ = Watching
    advance(fed, 2)
    assert len(replies) == 6
    sent = {name for bundle in (fed.server, *replies) for part in bundle.values() for name in part}
    assert sent == {f"encoder.{name}" for name in fed.template.encoder.state_dict()}
    assert same_bits(fed.models()[0].head.state_dict(), head)


@pytest.mark.parametrize(("method", "cosine"), [("frozen-random", 0), ("frozen-etf", -1 / 2)])
def test_the_controls_class_vectors(method, cosine):
    head = federation(method).template.head
    torch.testing.assert_close(head.mean @ head.mean.T, cosine + (1 - cosine) * torch.eye(3))
    assert not head.spread.any()


def test_the_ablation_settings():
    def head(**options):
        return federation("fedcb", options=options).template.head

    assert head().spread.any()
    assert not head(covariance="none").spread.any()
    assert not head(prompt_count=1).spread.any()
    assert head(covariance="full", prompt_count=5).spread.shape == (3, 5, 384)
    assert head(text_encoder="bert").mean.shape == (3, 768)
    assert head(tau=3).tau == 3
    with pytest.raises(InputError, match="only 12 prompts"):
        head(prompt_count=13)


@pytest.mark.parametrize(("warmup", "same"), [(9, True), (0, False)])
def test_the_composition_is_fedcb_until_it_mixes(warmup, same):
    both = federation("fedbeal+fedcb", options={"warmup_rounds": warmup, "augmented_share": 1})
    alone = federation("fedcb")
    advance(both, 2), advance(alone, 2)
    assert same_bits(both.server["model"], alone.server["model"]) == same
