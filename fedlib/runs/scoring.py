"""A run's metrics, from its predictions on the test set. All are fractions."""

import pandas as pd
import torch
from torch import Tensor

from data_prep import FederatedData
from fedlib.federation.bundles import Tensors


def macro_f1(labels: Tensor, guesses: Tensor) -> float:
    """As scikit-learn's, which takes longer to import than a small run takes to train."""
    size = int(max(labels.max(), guesses.max())) + 1
    right, true, guessed = (
        t.bincount(minlength=size) for t in (labels[labels == guesses], labels, guesses)
    )
    # F1 = 2 TP / (2 TP + FN + FP), for each class that is there or was guessed
    return (2 * right.double() / (true + guessed)).nanmean().item()


def score(predictions: Tensor, data: FederatedData) -> tuple[dict[str, float], pd.DataFrame]:
    """The run's metrics, and a table with a row a client.

    `predictions` is (1, N) for a global model, and (clients, N) where each client has its own.
    Each metric is worked out for each model, then averaged.
    """
    test = data.test
    correct = (predictions == test.labels).double()
    f1 = [macro_f1(test.labels, guess) for guess in predictions]
    metrics = {"accuracy": correct.mean().item(), "macro_f1": sum(f1) / len(f1)}

    own = correct.expand(len(data.clients), -1)  # what each client's model gets right
    clients = pd.DataFrame({"client": range(len(own)), "images": list(map(len, data.clients))})
    clients["accuracy"] = own.mean(dim=1).numpy()
    if test.attributes is None:
        return metrics, clients

    aligned = torch.stack([data.aligned(k, test) for k in range(len(own))])
    clients["conflicting_images"] = data.conflicting_counts()
    for name, mask in (("aligned_accuracy", aligned), ("conflicting_accuracy", ~aligned)):
        clients[name] = ((own * mask).sum(dim=1) / mask.sum(dim=1)).numpy()
        if mask.any():  # a tiny test set may have none
            metrics[name] = float(clients[name].mean())
    if (unseen := ~aligned.any(dim=0)).any():
        metrics["unseen_pair_accuracy"] = correct[:, unseen].mean().item()
    groups = test.labels * len(data.attribute_names) + test.attributes
    by_group = torch.stack([correct[:, groups == g].mean(dim=1) for g in groups.unique()])
    metrics["worst_group_accuracy"] = by_group.amin(dim=0).mean().item()
    return metrics, clients


def mask_agreement(snapshots: list[Tensors], data: FederatedData) -> float | None:
    """How near the clients' modulators come to the true mask M*, where the data set has one.

    1 − Σ |M − M*| |xⁱ − xʲ| / Σ |xⁱ − xʲ|, as M does not matter where the two images agree.
    It is 1 for the mask itself, 0 for its opposite, and a half for an even blend.
    """
    shown = [snapshot for snapshot in snapshots if "modulator" in snapshot]
    if data.label_mask is None or not shown:
        return None
    missed = total = 0.0
    for snapshot in shown:
        own = data.clients[int(snapshot["client"])]
        gap = (own[snapshot["i"].cpu()].floats() - own[snapshot["j"].cpu()].floats()).abs()
        missed += ((snapshot["modulator"].cpu() - data.label_mask).abs() * gap).sum().item()
        total += gap.sum().item()
    return 1 - missed / total if total else None
