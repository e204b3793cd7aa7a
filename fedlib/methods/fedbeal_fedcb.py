"""Both papers at once, which neither tries: FedBEAL changes the batches, FedCB the head."""

from fedlib.methods.fedbeal import FedBEAL
from fedlib.methods.fedcb import FedCB


class FedBEALFedCB(FedBEAL, FedCB):
    class Options(FedBEAL.Options, FedCB.Options):
        pass

    options: Options
    replayable = True
