"""One file a method."""

from fedlib.federation.method import Method
from fedlib.methods.cutmix import CutMix
from fedlib.methods.disent import Disent
from fedlib.methods.fedavg import FedAvg
from fedlib.methods.fedbeal import FedBEAL
from fedlib.methods.fedbeal_fedcb import FedBEALFedCB
from fedlib.methods.fedbn import FedBN
from fedlib.methods.fedcb import FedCB
from fedlib.methods.fedprox import FedProx
from fedlib.methods.frozen import FrozenETF, FrozenRandom
from fedlib.methods.lff import LfF
from fedlib.methods.mixup import Mixup
from fedlib.methods.moon import Moon
from fedlib.methods.scaffold import Scaffold
from fedlib.methods.softcon import SoftCon
from fedlib.methods.solo import Solo

METHODS: dict[str, type[Method]] = {
    "solo": Solo,
    "fedavg": FedAvg,
    "lff": LfF,
    "softcon": SoftCon,
    "disent": Disent,
    "fedprox": FedProx,
    "scaffold": Scaffold,
    "moon": Moon,
    "fedbn": FedBN,
    "mixup": Mixup,
    "cutmix": CutMix,
    "fedbeal": FedBEAL,
    "frozen-random": FrozenRandom,
    "frozen-etf": FrozenETF,
    "fedcb": FedCB,
    "fedbeal+fedcb": FedBEALFedCB,
}
