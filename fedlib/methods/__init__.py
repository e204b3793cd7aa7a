"""One file a method."""

from fedlib.federation.method import Method
from fedlib.methods.cutmix import CutMix
from fedlib.methods.fedavg import FedAvg
from fedlib.methods.fedbeal import FedBEAL
from fedlib.methods.mixup import Mixup
from fedlib.methods.solo import Solo

METHODS: dict[str, type[Method]] = {
    "solo": Solo,
    "fedavg": FedAvg,
    "mixup": Mixup,
    "cutmix": CutMix,
    "fedbeal": FedBEAL,
}
