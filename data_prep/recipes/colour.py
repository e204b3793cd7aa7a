"""The colour recipe: an image's grey level times one of ten colours."""

import torch
from torch import Tensor

# The palette of Biased MNIST (Bahng et al., 2020)
COLOURS = {
    "red": (1.0, 0.0, 0.0),
    "green": (0.0, 1.0, 0.0),
    "blue": (0.0, 0.0, 1.0),
    "yellow": (1.0, 1.0, 0.0),
    "magenta": (1.0, 0.0, 1.0),
    "cyan": (0.0, 1.0, 1.0),
    "orange": (1.0, 0.5, 0.0),
    "rose": (1.0, 0.0, 0.5),
    "violet": (0.5, 0.0, 1.0),
    "grey": (0.5, 0.5, 0.5),
}


def colour(images: Tensor, attributes: Tensor, background: bool = False) -> Tensor:
    """Coloured digits on black or, with `background`, black digits on colour."""
    grey = images.float().mean(dim=1, keepdim=True)
    tint = torch.tensor(list(COLOURS.values()))[attributes, :, None, None]
    return ((255 - grey if background else grey) * tint).round().to(torch.uint8)
