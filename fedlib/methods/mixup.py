"""A control for FedBEAL: M is one number an image, and nothing is learned.

Unlike the mixup of Zhang et al. (2018), it does not mix the labels.
"""

from torch import Tensor

from fedlib.federation.client import Client
from fedlib.methods.mixing import Mixing


class Mixup(Mixing):
    replayable = True

    def modulator(self, client: Client, x_i: Tensor, x_j: Tensor) -> Tensor:
        # M ~ U(0.5, 1)
        return 0.5 + 0.5 * client.rand(len(x_i), 1, 1, 1)
