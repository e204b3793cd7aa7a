"""Source -> partition -> bias recipe: the whole way from a name to the clients' images."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional as F

from data_prep import bias, partition
from data_prep.containers import FederatedData, Split
from data_prep.errors import InputError, lookup
from data_prep.recipes import RECIPES, Recipe
from data_prep.settings import DataSettings
from data_prep.sources import load_source


def build(settings: DataSettings) -> FederatedData:
    """The same settings give the same images. The test set is the same for every seed."""
    recipe = lookup("recipe", settings.recipe, RECIPES)
    source = load_source(settings.source)
    rng, test_rng = np.random.default_rng([1, settings.seed]), np.random.default_rng(0)

    train = _sample(source.train, settings.train_images, settings.image_size, rng)
    test = _sample(source.test, settings.test_images, settings.image_size, test_rng)
    validation = None
    if settings.validation and source.validation is not None:
        validation = _sample(source.validation, settings.test_images, settings.image_size, rng)
    elif settings.validation:
        count = max(1, round(settings.validation * len(train)))
        held_out, kept = partition.stratified(train.labels.numpy(), count, rng)
        validation, train = train[held_out], train[kept]

    labels = train.labels.numpy()
    if settings.alpha is None:
        shares = partition.even(labels, settings.clients, rng)
    else:
        minimum = settings.min_client_images
        shares = partition.dirichlet(labels, settings.clients, settings.alpha, rng, minimum)
    data = FederatedData(
        source.classes, [train[own] for own in shares], validation, test, source.copy
    )
    return data if recipe is None else _add_bias(data, recipe, settings, rng, test_rng)


def _sample(split: Split, count: int | None, size: int | None, rng: np.random.Generator) -> Split:
    """At most `count` images of `split`, at `size` pixels a side."""
    if count is not None and count < len(split):
        split = split[partition.stratified(split.labels.numpy(), count, rng)[0]]
    if size is None or split.images.shape[2:] == (size, size):
        return split
    images = F.interpolate(split.images, (size, size), mode="bilinear", antialias=True)
    return replace(split, images=images)


def _add_bias(
    data: FederatedData,
    recipe: Recipe,
    settings: DataSettings,
    rng: np.random.Generator,
    test_rng: np.random.Generator,
) -> FederatedData:
    classes = len(data.classes)
    if classes > len(recipe.attributes):
        raise InputError(
            f"The {settings.recipe} recipe has {len(recipe.attributes)} attributes, "
            f"too few for {classes} classes."
        )
    maps = bias.label_maps(settings.clients, classes, settings.bias_maps, rng)

    def paint(split: Split, label_map: np.ndarray | None, test: bool = False) -> Split:
        draws, labels = (test_rng if test else rng).spawn(1)[0], split.labels.numpy()
        if label_map is None:
            attributes = torch.tensor(bias.unbiased(labels, classes, draws))
        else:
            attributes = torch.tensor(bias.biased(labels, label_map, settings.bias_ratio, draws))
        images = recipe.paint(split.images, attributes, settings, test, draws)
        return Split(images, split.labels, attributes)

    data = replace(
        data,
        clients=[paint(*pair) for pair in zip(data.clients, maps, strict=True)],
        validation=None if data.validation is None else paint(data.validation, None),
        test=paint(data.test, None, test=True),
        attribute_names=recipe.attributes[:classes],
        bias_maps=torch.tensor(maps),
    )
    if without := data.conflicting_counts().count(0):
        warnings.warn(
            f"At bias_ratio={settings.bias_ratio}, {without} of {settings.clients} clients hold no "
            "bias-conflicting image. Lower bias_ratio, or give each client more images.",
            stacklevel=2,
        )
    return data
