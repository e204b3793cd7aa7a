"""Putting a bias into a federation: draw the attributes, paint them in, keep the result."""

import hashlib
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from data_prep import bias
from data_prep.containers import FederatedData, digest
from data_prep.recipes import Canvas, Recipe
from data_prep.settings import DataSettings
from data_prep.sources import load_source
from fedlib_support.errors import InputError
from fedlib_support.files import cache_folder, scratch_beside
from fedlib_support.progress import progress_bar


def add_bias(
    data: FederatedData,
    recipe: Recipe,
    settings: DataSettings,
    rng: np.random.Generator,
    test_rng: np.random.Generator,
) -> FederatedData:
    classes, clients = len(data.classes), len(data.clients)
    if classes > len(recipe.attributes):
        raise InputError(
            f"The {settings.recipe} recipe has {len(recipe.attributes)} attributes, "
            f"too few for {classes} classes."
        )
    maps = bias.label_maps(clients, classes, settings.bias_maps, rng)
    tiles = {name: load_source(name) for name in settings.tiles if "tiles" in recipe.settings}

    splits = [*data.clients, *([] if data.validation is None else [data.validation]), data.test]
    canvases = []
    for k, split in enumerate(splits):
        test, labels = split is data.test, split.labels.numpy()
        draws = (test_rng if test else rng).spawn(1)[0]
        if k < clients:
            attributes = bias.biased(labels, maps[k], settings.bias_ratio, draws)
        else:
            attributes = bias.unbiased(labels, classes, draws)
        pools = [source.test if test else source.train for source in tiles.values()]
        canvases.append(Canvas(split.images, torch.tensor(attributes), draws, pools))
    splits = [
        replace(split, images=images, attributes=canvas.attributes)
        for split, canvas, images in zip(
            splits, canvases, _paint(canvases, recipe, settings), strict=True
        )
    ]

    data = replace(
        data,
        clients=splits[:clients],
        validation=None if data.validation is None else splits[clients],
        test=splits[-1],
        copy=data.copy
        + "".join(f"; {Path(name).name} tiles ({source.copy})" for name, source in tiles.items()),
        source_fingerprint=data.source_fingerprint + "".join(s.fingerprint for s in tiles.values()),
        attribute_names=recipe.attributes[:classes],
        bias_maps=torch.tensor(maps),
        label_mask=recipe.mask(settings) if recipe.mask else None,
    )
    if without := data.conflicting_counts().count(0):
        warnings.warn(
            f"At bias_ratio={settings.bias_ratio}, {without} of {clients} clients hold no "
            "bias-conflicting image. Lower bias_ratio, or give each client more images.",
            stacklevel=2,
        )
    return data


def _paint(canvases: list[Canvas], recipe: Recipe, settings: DataSettings) -> list[Tensor]:
    """Each canvas's painted images: from the cache while their inputs and the recipes stand."""
    if not recipe.cached:
        return [recipe.paint(canvas, settings) for canvas in canvases]
    inputs = [t for c in canvases for t in (c.images, c.attributes)]
    inputs += [
        t for c in (canvases[0], canvases[-1]) for p in c.tiles for t in (p.images, p.labels)
    ]
    draws = [canvas.rng.bit_generator.state for canvas in canvases]
    own = [getattr(settings, name) for name in recipe.settings]
    sha = hashlib.sha256(f"{digest(inputs)}{draws}{own}".encode())
    for file in sorted((Path(__file__).parent / "recipes").glob("*.py")):
        sha.update(file.read_bytes())
    path = cache_folder() / "recipes" / f"{settings.recipe}-{sha.hexdigest()[:16]}.safetensors"
    with suppress(FileNotFoundError, SafetensorError):
        stored = load_file(path)
        return [stored[str(k)] for k in range(len(canvases))]

    painted, total = [], sum(len(canvas.images) for canvas in canvases)
    with progress_bar(f"{settings.recipe} recipe", total=total, unit="image", delay=1) as bar:
        for canvas in canvases:
            painted.append(recipe.paint(canvas, settings))
            bar.update(len(canvas.images))
    # A cache that cannot be written costs time, not the run.
    with suppress(OSError, SafetensorError), scratch_beside(path) as scratch:
        save_file({str(k): images for k, images in enumerate(painted)}, scratch)
        scratch.replace(path)
    return painted
