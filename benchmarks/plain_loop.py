"""FedAvg as it is usually written, for `speed.py` to measure fedlib against."""

from copy import deepcopy

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


def plain_lenet() -> nn.Module:
    """The same function of the same weights as fedlib's LeNet, in the textbook's layers."""
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
        nn.Linear(84, 10),
    )


def plain_epoch(model: nn.Module, own: TensorDataset, device: torch.device) -> None:
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-5)
    for images, labels in DataLoader(own, batch_size=64, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(model(images.to(device)), labels.to(device)).backward()
        optimizer.step()


def plain_fedavg(
    model: nn.Module, clients: list[TensorDataset], rounds: int, device: torch.device
) -> None:
    """One client after another, each on all cores. It neither evaluates nor saves."""
    model, total = model.to(device), sum(map(len, clients))
    for _ in range(rounds):
        average = dict.fromkeys(model.state_dict(), 0)
        for own in clients:
            local = deepcopy(model)
            plain_epoch(local, own, device)
            for name, weight in local.state_dict().items():
                average[name] = average[name] + len(own) / total * weight
        model.load_state_dict(average)
    next(model.parameters()).cpu()  # wait for a card to finish
