"""`fedlib.sweep`, which chooses where the runs of a grid are trained."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fedlib.remote.dask import on_dask
from fedlib.runs.plan import MethodOrName
from fedlib.studies.sweep import LISTS, Executor, here, run_grid


def sweep(
    datasets: Iterable[str | Path] = ("colored-mnist",),
    methods: Iterable[MethodOrName] = ("fedavg",),
    seeds: Iterable[int] = (0,),
    preset: str = "cpu",
    out: str | Path = "runs",
    scheduler: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Run every combination, and return a row a run. A setting given as a list is another axis.

    All settings are checked before anything trains. Finished runs are skipped. A run that fails
    gets the `status` "failed" and its `error`, and the rest go on. With a `scheduler`'s address
    the runs train on Dask workers.
    """
    axes = {"seed": _axis(seeds)} | {name: _axis(value) for name, value in settings.items()}
    for name in LISTS & set(settings):
        if all(isinstance(item, str) for item in axes[name]):
            axes[name] = [settings[name]]
    execute = executor(out, scheduler, progress)
    return run_grid(_axis(datasets), _axis(methods), preset, axes, execute, progress)


def executor(out: str | Path, scheduler: str | None, progress: bool = True) -> Executor:
    if scheduler is None:
        return partial(here, out=out, progress=progress)
    return partial(on_dask, out=Path(out).expanduser(), address=scheduler)


def _axis(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
