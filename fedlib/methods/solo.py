"""SOLO: no communication. The score is the mean over the clients' own models."""

from fedlib.federation.bundles import Tensors
from fedlib.federation.method import Method
from fedlib.models.classifiers import Classifier


class Solo(Method):
    replayable = True

    def personal(self, model: Classifier) -> Tensors:
        return dict(model.state_dict())
