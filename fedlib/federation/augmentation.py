"""Random crops and flips, for a whole batch at once and on its device."""

import torch
from torch import Tensor
from torch.nn import functional as F


def crop_flip(images: Tensor, draws: Tensor) -> Tensor:
    """Pad with black by an eighth of the side (4 px of 32), crop to size, and mirror half.

    `draws` is (N, 3), uniform in [0, 1): each image's top, its left, and whether it is mirrored.
    """
    count, _, height, width = images.shape
    pad = min(height, width) // 8
    top, left = (draws[:, :2] * (2 * pad + 1)).long().T
    windows = F.pad(images, (pad,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    crops = windows[torch.arange(count, device=images.device), :, top, left]
    return torch.where(draws[:, 2, None, None, None] < 0.5, crops.flip(3), crops)
