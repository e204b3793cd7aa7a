"""FedCB's classifier and loss, for use in any training loop.

Class k is a Gaussian N(μ_k, Σ_k) over the text embeddings of its prompts. A covariance is
(K, D) if diagonal and (K, D, D) if full. Features h are (N, D), and are used as given.
This file needs only PyTorch: copy it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def class_gaussians(embeddings: Tensor, full: bool = False) -> tuple[Tensor, Tensor]:
    """Means and unbiased covariances of (K, prompts, D) embeddings, each L2-normalised first."""
    mean, factor = _mean_and_factor(embeddings)
    return mean, factor.mT @ factor if full else factor.square().sum(dim=1)


def class_scores(features: Tensor, mean: Tensor, covariance: Tensor, tau: float) -> Tensor:
    """F(h, k) = τ hᵀμ_k + ½ τ² hᵀΣ_k h, as (N, K). The prediction is its argmax."""
    if mean.ndim != 2 or features.ndim != 2 or features.shape[1] != mean.shape[1]:
        raise ValueError(
            f"Expected features (N, D) and mean (K, D), "
            f"got {tuple(features.shape)} and {tuple(mean.shape)}."
        )
    if covariance.shape not in (mean.shape, (*mean.shape, mean.shape[1])):
        raise ValueError(
            f"Expected covariance (K, D) or (K, D, D) for mean {tuple(mean.shape)}, "
            f"got {tuple(covariance.shape)}."
        )
    with _precisely(features, mean, covariance) as (h, mu, sigma):
        spread = h.square() @ sigma.T if sigma.ndim == 2 else ((h @ sigma) * h).sum(dim=2).T
        return tau * h @ mu.T + tau**2 / 2 * spread


def alignment_loss(
    features: Tensor, labels: Tensor, mean: Tensor, covariance: Tensor, tau: float
) -> Tensor:
    """The batch's mean of CE(F(h, ·), y) + ½ τ² hᵀΣ_y h: an upper bound of `sampled_loss`."""
    return _bound(class_scores(features, mean, covariance, tau), features, mean[labels], tau)


def sampled_loss(
    features: Tensor,
    labels: Tensor,
    mean: Tensor,
    covariance: Tensor,
    tau: float,
    samples: int = 1000,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The contrastive loss against `samples` embeddings drawn from each class's Gaussian.

    E_{e ~ class y} [−log(exp(τ hᵀe) / (exp(τ hᵀe) + Σ_{k≠y} E_{e' ~ class k} exp(τ hᵀe')))]
    """
    with _precisely(features, mean, covariance) as (h, mu, sigma):
        place = mu.device if generator is None else generator.device
        noise = torch.randn(
            len(mu), samples, mu.shape[1], generator=generator, dtype=mu.dtype, device=place
        ).to(mu.device)
        if sigma.ndim == 2:
            draws = mu[:, None] + noise * sigma.sqrt()[:, None]
        else:  # Σ is singular when there are few prompts, so Cholesky would fail
            values, vectors = torch.linalg.eigh(sigma)
            draws = mu[:, None] + (noise * values.clamp(min=0).sqrt()[:, None]) @ vectors.mT
        logits = tau * torch.einsum("nd,ksd->nks", h, draws)
        own = F.one_hot(labels, len(mu)).bool()
        others = (logits.logsumexp(dim=2) - math.log(samples)).masked_fill(own, -math.inf)
        return F.softplus(others.logsumexp(dim=1, keepdim=True) - logits[own]).mean()


class GaussianHead(nn.Module):
    """Features -> F(h, ·). It has buffers and no parameters, so nothing trains it.

    `covariance` is `"diagonal"`, `"full"`, or `"none"` for the means alone. A full Σ_k has a rank
    below the number of prompts, so it is kept as its factor A_k, with Σ_k = A_kᵀA_k.
    """

    mean: Tensor
    spread: Tensor  # the diagonals, (K, D), or the factors, (K, prompts, D)

    def __init__(self, embeddings: Tensor, tau: float, covariance: str = "diagonal") -> None:
        super().__init__()
        mean, factor = _mean_and_factor(embeddings)
        spreads = {
            "diagonal": factor.square().sum(dim=1),
            "full": factor,
            "none": torch.zeros_like(mean),
        }
        if covariance not in spreads:
            raise ValueError(f"Unknown covariance {covariance!r}. Choices: {', '.join(spreads)}.")
        self.tau = tau
        self.register_buffer("mean", mean)
        self.register_buffer("spread", spreads[covariance])

    def forward(self, features: Tensor) -> Tensor:
        if self.spread.ndim == 2:
            return class_scores(features, self.mean, self.spread, self.tau)
        with _precisely(features, self.mean, self.spread) as (h, mu, factor):
            # hᵀΣ_k h = ‖A_k h‖²
            return self.tau * h @ mu.T + self.tau**2 / 2 * (factor @ h.T).square().sum(dim=1).T

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """`alignment_loss` against this head's Gaussians."""
        return _bound(self(features), features, self.mean[labels], self.tau)


def _bound(scores: Tensor, features: Tensor, own_mean: Tensor, tau: float) -> Tensor:
    # CE(F, y) + ½ τ² hᵀΣ_y h = log Σ_k exp F(h, k) − τ hᵀμ_y, in which no large terms cancel
    with _precisely(scores, features, own_mean) as (f, h, mu):
        return (f.logsumexp(dim=1) - tau * (h * mu).sum(dim=1)).mean()


def _mean_and_factor(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    unit = F.normalize(embeddings, dim=2)
    mean = unit.mean(dim=1)
    return mean, (unit - mean[:, None]) / math.sqrt(max(1, unit.shape[1] - 1))


@contextmanager
def _precisely(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """Float32 at least, with autocast off: at τ = 100, bfloat16 would miss a score by tenths."""
    dtype = torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32
    kind = tensors[0].device.type
    with (
        torch.autocast(kind, enabled=False)
        if torch.amp.is_autocast_available(kind)
        else nullcontext()
    ):
        yield [tensor.to(dtype) for tensor in tensors]
