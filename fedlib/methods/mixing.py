"""The schedule that FedBEAL and its controls share. They differ only in where M comes from."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from fedlib.bea import mix
from fedlib.federation.client import Batch, Client
from fedlib.federation.method import Method


class Mixing(Method):
    class Options(Method.Options):
        warmup_rounds: int = Field(5, ge=0)
        augmented_share: float = Field(0.5, ge=0, le=1)
        pairs: Literal["any", "different"] = "any"

    options: Options
    needs = "It mixes only after warmup_rounds, and with augmented_share above 0."

    def modulator(self, client: Client, x_i: Tensor, x_j: Tensor) -> Tensor:
        raise NotImplementedError

    def ready(self, client: Client) -> bool:
        return client.round > self.options.warmup_rounds

    def partners(self, client: Client, labels: Tensor) -> Tensor:
        """For each i in a shuffled batch, its j: the sample before it, or one of another class."""
        if self.options.pairs == "any":
            return torch.arange(len(labels), device=labels.device).roll(1)
        differs = labels[:, None] != labels
        return (differs + client.rand(len(labels), len(labels))).argmax(dim=1)

    def augment(self, client: Client, batch: Batch) -> Batch:
        share = self.options.augmented_share
        mixing = self.ready(client) and bool(torch.rand((), generator=client.generator) < share)
        client.record("acted", mixing)
        if not mixing:
            return batch
        x_i, x_j = batch.images, batch.images[self.partners(client, batch.labels)]
        with torch.no_grad():
            # x̃ keeps the label yⁱ
            return batch._replace(images=mix(x_i, x_j, self.modulator(client, x_i, x_j)))
