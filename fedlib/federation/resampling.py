"""An extension for any method: draw more often the samples that a client's first model gets wrong.

A client's first model has learned little but the client's own bias. So the samples that it fails
on are mostly those that conflict with the bias, and no bias attribute is needed to find them.
"""

import torch
from torch import Tensor

from fedlib.federation.client import Client


@torch.no_grad()
def sample_weights(client: Client) -> Tensor:
    """The weight with which each of the client's samples is drawn from now on."""
    model = client.frozen_model()
    batches = map(client.take, torch.arange(len(client)).split(256))
    p = torch.cat([model(b.images).softmax(dim=1).gather(1, b.labels[:, None]) for b in batches])
    # 1 + r (1 − p)⁴, where p is the probability of the true label
    return 1 + client.settings.resampling * (1 - p[:, 0]) ** 4
