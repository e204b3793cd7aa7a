"""Bias recipes: how an attribute shows in an image."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from data_prep.recipes.colour import COLOURS, colour
from data_prep.settings import DataSettings

# (images, attributes, settings, is this the test split?, generator) -> images
Painter = Callable[[Tensor, Tensor, DataSettings, bool, np.random.Generator], Tensor]


@dataclass(frozen=True)
class Recipe:
    attributes: list[str]
    paint: Painter
    settings: tuple[str, ...] = ()  # those that only this recipe reads


def _colour(
    images: Tensor, attributes: Tensor, settings: DataSettings, test: bool, rng: np.random.Generator
) -> Tensor:
    return colour(images, attributes, background=settings.colouring == "background")


RECIPES: dict[str, Recipe | None] = {
    "none": None,
    "colour": Recipe(list(COLOURS), _colour, ("colouring",)),
}
