"""Training a planned run to its end: rounds, curves, checkpoints, scores, and the run's files."""

import time
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep import FederatedData
from fedlib.federation.devices import worker_pool
from fedlib.federation.rounds import Federation
from fedlib.runs.checkpoint import Checkpoint
from fedlib.runs.plan import Plan
from fedlib.runs.provenance import provenance
from fedlib.runs.scoring import mask_agreement, score
from fedlib.runs.selection import caveat, selected_round
from fedlib.runs.store import save_run
from fedlib_support.progress import progress_bar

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
        worker_pool(s.workers, s.threads, plan.device, s.precision, s.deterministic) as pool,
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
            if (agreement := mask_agreement(federation.snapshots, data)) is not None:
                row["mask_agreement"] = agreement
            progress.history.append(row)
            if selected_round(progress.history, s.select) == federation.round:
                progress.best_round = federation.round
                if s.select == "validation" or federation.round == s.rounds:
                    progress.best = {str(k): model.state_dict() for k, model in enumerate(models)}
            if snapshot:
                progress.snapshots[str(federation.round)] = snapshot
            progress.seconds.append(round(time.perf_counter() - start, 3))
            checkpoint.save_if_due(federation, progress)
            bar.set_postfix_str(f"{column}={row[column]:.1%}", refresh=False)
            bar.update()
        models = [federation.model_from(weights, {}).eval() for weights in progress.best.values()]
        predictions = federation.predict(models, data.test.images, pool)

    metrics, clients = score(predictions, data)
    if "mask_agreement" in (selected := progress.history[progress.best_round - 1]):
        metrics["mask_agreement"] = selected["mask_agreement"]
    record = record_of(plan, data, caveat(plan.method_name, federation, progress.history))
    record |= {"metrics": metrics, "selected_round": progress.best_round}
    record["provenance"] |= {
        "code": code,
        "checkpoint_seconds": round(checkpoint.seconds, 3),
        "seconds": round(sum(progress.seconds), 3),
        "round_seconds": progress.seconds,
    }
    tables = {"history": pd.DataFrame(progress.history), "clients": clients}
    test = {"test": {"predictions": predictions, "labels": data.test.labels}}
    tensors = {"model": progress.best, "predictions": test, "snapshots": progress.snapshots}
    save_run(path, record, tables, tensors)
    return resumed


def record_of(plan: Plan, data: FederatedData, caveat: str | None) -> dict[str, Any]:
    """A run's record, without its scores."""
    return {
        "dataset": plan.dataset,
        "method": plan.method_name,
        "preset": plan.preset,
        "settings": plan.settings,
        "metrics": {},
        "selected_round": 0,
        "caveat": caveat,
        "data": data.describe(),
        "provenance": provenance(plan.device),
    }
