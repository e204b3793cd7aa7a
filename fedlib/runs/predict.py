"""Classifying image files with a stored run. It needs the run's folder and nothing else."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

from data_prep.containers import resized
from data_prep.readers.images import read_image
from fedlib.models.classifiers import ClientModels
from fedlib.runs.store import Run, load_run
from fedlib_support.errors import InputError, lookup


def predict(
    run: Run | str | Path,
    images: Iterable[str | Path] | str | Path,
    client: int | str | None = None,
) -> pd.DataFrame:
    """Probabilities: a row an image, a column a class. `client` is a number or a site's name."""
    run = run if isinstance(run, Run) else load_run(run)
    model = _model(run, client)
    paths = [Path(path) for path in ([images] if isinstance(images, str | Path) else images)]
    rows = []
    for path in paths:
        with torch.no_grad():
            rows.append(model(_as_in_training(run, path)).softmax(dim=1)[0].tolist())
    return pd.DataFrame(rows, list(map(str, paths)), run.data["classes"])


def _as_in_training(run: Run, path: Path) -> Tensor:
    channels, _, size = run.data["shape"]
    # Under a recipe the file stands for a finished image, such as a whole collage.
    decoded = run.data["decoded_size"] if run.settings["recipe"] == "none" else size
    image = resized(torch.tensor(read_image(path.expanduser(), decoded))[None], size) / 255
    return image.mean(dim=1, keepdim=True) if channels == 1 else image


def _model(run: Run, client: int | str | None) -> nn.Module:
    numbers = {str(k): k for k in range(run.settings["clients"])}
    numbers |= {site: k for k, site in enumerate(run.data["sites"])}
    number = None if client is None else lookup("client", str(client), numbers)
    if not isinstance(run.model, ClientModels):
        return run.model
    if number is None:
        names = ", ".join(run.data["sites"] or numbers)
        raise InputError(
            f"{run.method} has a model for each client. "
            f"Choose one with --client (client= in Python): {names}."
        )
    return run.model[number]
