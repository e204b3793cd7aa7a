"""Source -> partition -> bias recipe: the whole way from a name to the clients' images."""

from dataclasses import replace

import numpy as np
import psutil
import torch

from data_prep import bias, partition
from data_prep.containers import FederatedData, Source, Split
from data_prep.holdout import leave_out
from data_prep.painting import add_bias
from data_prep.recipes import RECIPES
from data_prep.settings import DataSettings
from data_prep.sources import open_source
from fedlib_support.errors import InputError, lookup


def build(settings: DataSettings, source: Source | None = None) -> FederatedData:
    """The same settings give the same images. The test set is the same for every seed."""
    recipe = lookup("recipe", settings.recipe, RECIPES)
    source = source or open_source(settings.source, settings.image_size)
    if settings.holdout_site is not None:
        source = leave_out(source, settings.holdout_site)
    rng, test_rng = np.random.default_rng([1, settings.seed]), np.random.default_rng(0)

    train = _sample(source.train, settings.train_images, rng)
    test = _sample(source.test, settings.test_images, test_rng)
    validation = None
    if settings.validation and source.validation is not None:
        validation = _sample(source.validation, settings.test_images, rng)
    elif settings.validation:
        held_out, kept = partition.hold_out(train, settings.validation, rng, "validation")
        validation, train = train[held_out], train[kept]

    _check_memory(len(train) + len(test) + len(validation or ()), settings.image_size)
    shares, sites = _partition(train, source, settings, rng)
    decoded_size = source.with_pixels(test[:1]).images.shape[-1]
    *clients, test = (
        source.with_pixels(split, settings.image_size)
        for split in (*(train[own] for own in shares), test)
    )
    if validation is not None:
        validation = source.with_pixels(validation, settings.image_size)
    data = FederatedData(
        source.classes, clients, validation, test, source.copy, sites, decoded_size,
        source_fingerprint=source.fingerprint, source_sites=source.site_names,
        twelve_bit=source.twelve_bit,
    )  # fmt: skip
    if recipe is not None:
        return add_bias(data, recipe, settings, rng, test_rng)
    if source.attribute_names:
        maps = bias.observed_maps(clients, len(source.classes), len(source.attribute_names))
        return replace(data, attribute_names=source.attribute_names, bias_maps=torch.tensor(maps))
    return data


def _check_memory(images: int, size: int | None) -> None:
    """The system kills a process that fills its memory, with no message: so refuse beforehand."""
    needed, total = images * 3 * (size or 0) ** 2, psutil.virtual_memory().total
    if needed > total / 2:
        raise InputError(
            f"{images:,} images of {size} px take {needed / 1e9:.1f} GB, and may fill half of this "
            f"machine's {total / 1e9:.1f} GB of memory at most. Lower image_size or train_images."
        )


def _sample(split: Split, count: int | None, rng: np.random.Generator) -> Split:
    """At most `count` images of `split`."""
    if count is None or count >= len(split):
        return split
    return split[partition.stratified(split.strata(), count, rng)[0]]


def _partition(
    train: Split, source: Source, settings: DataSettings, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[str]]:
    """Each client's rows of `train`, and the clients' names if they are the user's sites."""
    labels, clients = train.labels.numpy(), settings.clients
    if train.sites is not None:
        sites = train.sites.unique().tolist()
        shares = [rng.permutation(np.flatnonzero(train.sites.numpy() == site)) for site in sites]
        return shares, [source.site_names[site] for site in sites]
    if settings.alpha is None:
        return partition.even(labels, clients, rng), []
    return partition.dirichlet(labels, clients, settings.alpha, rng, settings.min_client_images), []
