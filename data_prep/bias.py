"""Which attribute each image gets. A recipe uses as many attributes as there are classes."""

import numpy as np

from data_prep.containers import Split


def label_maps(clients: int, classes: int, kind: str, rng: np.random.Generator) -> np.ndarray:
    """(clients, classes): the attribute that each client ties to each label."""
    if kind == "rotations":
        return (np.arange(classes) + np.arange(clients)[:, None]) % classes
    return np.stack([rng.permutation(classes) for _ in range(clients)])


def biased(
    labels: np.ndarray, label_map: np.ndarray, bias_ratio: float, rng: np.random.Generator
) -> np.ndarray:
    """Attributes that follow `label_map` in all but exactly round(n(1 − β)) images."""
    count, classes = round(len(labels) * (1 - bias_ratio)), len(label_map)
    conflicting = rng.choice(len(labels), count, replace=False)
    conflicting = conflicting[np.argsort(labels[conflicting], kind="stable")]
    # Going round the other attributes, class by class, spreads them evenly within each class.
    shifts = np.resize(rng.permutation(np.arange(1, classes)), count)
    attributes = label_map[labels]
    attributes[conflicting] = (attributes[conflicting] + shifts) % classes
    return attributes


def unbiased(labels: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """Attributes that say nothing of the label: each class has each equally often, within one."""
    attributes = np.empty_like(labels)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        attributes[members] = np.resize(rng.permutation(classes), len(members))
    return attributes


def observed_maps(clients: list[Split], classes: int, attributes: int) -> np.ndarray:
    """For attributes that came with the data: each client's commonest one for each label."""
    counts = np.zeros((len(clients), classes, attributes))
    for own, client in zip(counts, clients, strict=True):
        np.add.at(own, (client.labels.numpy(), np.asarray(client.attributes)), 1)
    # The pooled counts, scaled below one, settle ties and the labels that a client lacks.
    return (counts + counts.sum(axis=0) / (counts.sum() + 1)).argmax(axis=2)
