"""One site's images, where no party holds the other sites'. Classes are matched by name."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from data_prep import own
from data_prep.build import build
from data_prep.containers import FederatedData, Split
from data_prep.settings import DataSettings
from fedlib_support.text import key


def site_data(path: Path, settings: DataSettings) -> FederatedData:
    """A federation of one client, which may hold a single class."""
    stored = own.prepare(path, settings.image_size or own.DEFAULT_SIZE, fewest_classes=1)
    own.warn_of_losses(stored)
    source = stored.source()
    source = replace(source, train=replace(source.train, sites=None))
    return build(settings.model_copy(update={"clients": 1, "alpha": None}), source)


def renumbered(data: FederatedData, classes: list[str], attributes: list[str]) -> FederatedData:
    """With the lists that all sites have agreed on."""
    labels, values = _numbers(data.classes, classes), _numbers(data.attribute_names, attributes)

    def anew(split: Split) -> Split:
        attribute = values[split.attributes] if attributes else None
        return replace(split, labels=labels[split.labels], attributes=attribute)

    maps = None
    if attributes and data.bias_maps is not None:
        maps = torch.zeros(1, len(classes), dtype=torch.long)
        maps[0, labels] = values[data.bias_maps[0]]
    return replace(
        data, classes=classes, attribute_names=attributes, bias_maps=maps, test=anew(data.test),
        clients=[anew(data.clients[0])], validation=data.validation and anew(data.validation),
    )  # fmt: skip


def _numbers(names: list[str], agreed: list[str]) -> Tensor:
    numbers = {key(name): number for number, name in enumerate(agreed)}
    return torch.tensor([numbers[key(name)] for name in names if agreed], dtype=torch.long)
