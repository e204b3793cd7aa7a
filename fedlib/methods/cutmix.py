"""A control for FedBEAL: M is 0 in a random box and 1 around it, and nothing is learned.

Unlike the CutMix of Yun et al. (2019), it does not mix the labels.
"""

import torch
from torch import Tensor

from fedlib.federation.client import Client
from fedlib.methods.mixing import Mixing


class CutMix(Mixing):
    replayable = True

    def modulator(self, client: Client, x_i: Tensor, x_j: Tensor) -> Tensor:
        count, _, height, width = x_i.shape
        # The box covers a share U(0, 0.5) of the image, so the mean of M is as in mixup.
        side = (0.5 * client.rand(count, 1)).sqrt()

        def span(pixels: int) -> Tensor:
            centres = (torch.arange(pixels, device=x_i.device) + 0.5) / pixels
            start = (1 - side) * client.rand(count, 1)
            return (start <= centres) & (centres < start + side)

        inside = span(height)[:, None, :, None] & span(width)[:, None, None, :]
        return (~inside).float()
