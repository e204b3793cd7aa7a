"""Training a planned run to its end: rounds, curves, checkpoints, scores, and the run's files."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep import FederatedData
from fedlib.federation.devices import worker_pool
from fedlib.federation.rounds import Federation
from fedlib.runs import mechanisms, own_code
from fedlib.runs.checkpoint import Checkpoint
from fedlib.runs.metrics import mean_of
from fedlib.runs.plan import Plan
from fedlib.runs.provenance import provenance
from fedlib.runs.scoring import Scorer
from fedlib.runs.selection import caveat, selected_round
from fedlib.runs.store import save_run
from fedlib_support.progress import progress_bar

Timer = Callable[[list[float]], None]  # told the seconds of each round so far


def train(
    plan: Plan,
    federation: Federation,
    data: FederatedData | Scorer,
    path: Path,
    code: str,
    show: bool,
    timer: Timer | None = None,
) -> int:
    """Fill the run's folder. Returns the round of the checkpoint that it went on from."""
    scorer = data if isinstance(data, Scorer) else Scorer(federation, data)
    checkpoint = Checkpoint(path)
    progress = checkpoint.restore(federation)
    resumed, s = federation.round, plan.train

    title = f"{plan.method_name}, seed {s.seed}"
    with (
        worker_pool(s.workers, s.threads, plan.device, s.precision, s.deterministic) as pool,
        progress_bar(title, total=s.rounds, initial=resumed, unit="round", disable=not show) as bar,
    ):
        while federation.round < s.rounds:
            start = time.perf_counter()
            row, snapshot = federation.step(pool)
            models = federation.models()
            watched = scorer.watch(models, pool)
            progress.history.append(row | watched)
            if selected_round(progress.history, s.select) == federation.round:
                progress.best_round = federation.round
                if s.select != "last" or federation.round == s.rounds:
                    progress.best = {str(k): model.state_dict() for k, model in enumerate(models)}
            if snapshot:
                progress.snapshots[str(federation.round)] = snapshot
            progress.seconds.append(round(time.perf_counter() - start, 3))
            checkpoint.save_if_due(federation, progress)
            column, accuracy = next(iter(watched.items()))
            bar.set_postfix_str(f"{column}={accuracy:.1%}", refresh=False)
            bar.update()
            if timer:
                timer(progress.seconds)
        models = [federation.model_from(weights, {}).eval() for weights in progress.best.values()]
        metrics, tables, predictions = scorer.test(models, pool)

    late = mean_of(progress.history[int(0.9 * s.rounds) :])
    metrics |= {name: late[name] for name in mechanisms.NAMES if name in late}
    record = record_of(plan, scorer, caveat(plan.method_name, federation, progress.history))
    record |= {"metrics": metrics, "selected_round": progress.best_round}
    record["provenance"] |= {
        "code": code,
        "checkpoint_seconds": round(checkpoint.seconds, 3),
        "seconds": round(sum(progress.seconds), 3),
        "round_seconds": progress.seconds,
    }
    tables |= {"history": pd.DataFrame(progress.history)}
    tensors = {"model": progress.best, "predictions": predictions, "snapshots": progress.snapshots}
    save_run(path, record, tables, tensors)
    return resumed


def record_of(plan: Plan, data: FederatedData | Scorer, caveat: str | None) -> dict[str, Any]:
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
        "provenance": provenance(plan.device)
        | {
            "reads_attributes": plan.method.reads_attributes,
            "method_file": own_code.origin(plan.method),
        },
    }
