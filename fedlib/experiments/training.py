"""Training a planned run to its end: rounds, curves, checkpoints, scores, and the run's files."""

import time
from pathlib import Path

import pandas as pd
from torch import Tensor

from data_prep import FederatedData
from data_prep.progress import progress_bar
from fedlib.experiments.checkpoint import Checkpoint, Progress
from fedlib.experiments.plan import Plan
from fedlib.experiments.provenance import provenance
from fedlib.experiments.scoring import score
from fedlib.experiments.store import save_run
from fedlib.federation.devices import worker_pool
from fedlib.federation.rounds import Federation

CURVE_IMAGES = 2000  # of the test set, for the curve of a run that has no validation set


def train(
    plan: Plan, federation: Federation, data: FederatedData, path: Path, code: str, show: bool
) -> int:
    """Fill the run's folder. Returns the round of the checkpoint that it went on from."""
    checkpoint = Checkpoint(path)
    progress = checkpoint.restore(federation)
    resumed, s = federation.round, plan.train
    column, watched = "val_accuracy", data.validation
    if watched is None:
        column, watched = "test_accuracy", data.test[:: max(1, len(data.test) // CURVE_IMAGES)]

    title = f"{plan.method_name}, seed {s.seed}"
    with (
        worker_pool(s.workers, s.threads, plan.device) as pool,
        progress_bar(title, total=s.rounds, initial=resumed, unit="round", disable=not show) as bar,
    ):
        while federation.round < s.rounds:
            start = time.perf_counter()
            row, snapshot = federation.step(pool)
            models = federation.models()
            row[column] = (
                (federation.predict(models, watched.images, pool) == watched.labels)
                .double()
                .mean()
                .item()
            )
            if s.select == "last" or all(row[column] > past[column] for past in progress.history):
                progress.best_round = federation.round
                if s.select == "validation" or federation.round == s.rounds:
                    progress.best = {str(k): model.state_dict() for k, model in enumerate(models)}
            if snapshot:
                progress.snapshots[str(federation.round)] = snapshot
            progress.history.append(row)
            progress.seconds.append(round(time.perf_counter() - start, 3))
            checkpoint.save_if_due(federation, progress)
            bar.set_postfix_str(f"{column}={row[column]:.1%}", refresh=False)
            bar.update()
        models = [federation.model_from(weights, {}).eval() for weights in progress.best.values()]
        predictions = federation.predict(models, data.test.images, pool)

    details = {"code": code, "checkpoint_seconds": round(checkpoint.seconds, 3)}
    _save(
        plan,
        data,
        path,
        progress,
        predictions,
        federation.method.caveat(federation.template),
        details,
    )
    return resumed


def _save(
    plan: Plan,
    data: FederatedData,
    path: Path,
    progress: Progress,
    predictions: Tensor,
    caveat: str | None,
    details: dict[str, object],
) -> None:
    metrics, clients = score(predictions, data)
    times = {"seconds": round(sum(progress.seconds), 3), "round_seconds": progress.seconds}
    record = {
        "dataset": plan.dataset,
        "method": plan.method_name,
        "preset": plan.preset,
        "settings": plan.settings,
        "metrics": metrics,
        "selected_round": progress.best_round,
        "caveat": caveat,
        "data": data.describe(),
        "provenance": provenance(plan.device) | details | times,
    }
    tables = {"history": pd.DataFrame(progress.history), "clients": clients}
    test = {"test": {"predictions": predictions, "labels": data.test.labels}}
    tensors = {"model": progress.best, "predictions": test, "snapshots": progress.snapshots}
    save_run(path, record, tables, tensors)
