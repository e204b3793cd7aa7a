"""Who holds which image. Each function takes labels and returns indices."""

import numpy as np

from data_prep.errors import InputError

DIRICHLET_TRIES = 1000


def stratified(
    labels: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`count` random indices that keep the class shares, and the rest."""
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        position[members] = (np.arange(len(members)) + 0.5) / len(members)
    order = np.argsort(position, kind="stable")
    return np.sort(order[:count]), np.sort(order[count:])


def even(labels: np.ndarray, clients: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Shuffle and deal: sizes differ by one at most."""
    if clients > len(labels):
        raise InputError(f"{len(labels)} images cannot go round {clients} clients. Lower clients.")
    return np.array_split(rng.permutation(len(labels)), clients)


def dirichlet(
    labels: np.ndarray, clients: int, alpha: float, rng: np.random.Generator, minimum: int = 10
) -> list[np.ndarray]:
    """Share out each class in proportions drawn from Dirichlet(alpha, ..., alpha).

    A draw that leaves a client with fewer than `minimum` images is made again.
    """
    classes = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    sizes = np.array([len(members) for members in classes])
    for _ in range(DIRICHLET_TRIES):
        shares = rng.dirichlet(np.full(clients, alpha), size=len(classes))
        ends = np.round(shares.cumsum(axis=1) * sizes[:, None]).astype(int)
        if np.diff(ends.sum(axis=0), prepend=0).min() >= minimum:
            pieces = [np.split(ids, end[:-1]) for ids, end in zip(classes, ends, strict=True)]
            return [rng.permutation(np.concatenate(own)) for own in zip(*pieces, strict=True)]
    raise InputError(
        f"In {DIRICHLET_TRIES} draws at alpha={alpha}, no partition of {len(labels)} images gave "
        f"each of {clients} clients {minimum} or more. Raise alpha, or lower clients or "
        "min_client_images."
    )
