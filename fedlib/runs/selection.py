"""Which round a run is scored at, and whether that score is the method's at all."""

from fedlib.federation.rounds import Federation
from fedlib_support.errors import InputError

History = list[dict[str, float]]
SYNONYMS = {"last": "accuracy", "validation": "accuracy", "worst_group": "worst_group_accuracy"}
SUMMED = ("accuracy", "macro_recall", "macro_precision", "macro_f1", "auc")  # by FedCB's authors


def column_of(select: str) -> str:
    """The history's column by which the round is chosen."""
    return "val_" + SYNONYMS.get(select, select)


def history_columns(metrics: dict[str, float], select: str, validated: bool) -> dict[str, float]:
    """Of a round's metrics, the accuracy and the one that `select` names."""
    if not validated:
        return {"test_accuracy": metrics["accuracy"]}
    if all(name in metrics for name in SUMMED):
        metrics = metrics | {"metric_sum": sum(metrics[name] for name in SUMMED)}
    if (name := SYNONYMS.get(select, select)) not in metrics:
        needs = "two classes" if select in ("auc", "metric_sum") else "images with a bias attribute"
        raise InputError(f"select={select!r} cannot be measured: the validation set needs {needs}.")
    return {"val_accuracy": metrics["accuracy"], column_of(select): metrics[name]}


def active_rounds(history: History) -> History:
    """The rounds in which the method acted. One that records nothing of that always does."""
    return [row for row in history if row.get("acted", True)]


def selected_round(history: History, select: str) -> int:
    """The last round, or the first of the best on validation data among the active ones.

    In a warm-up round the model is FedAvg's, and its score would pass for the method's.
    """
    if select == "last":
        return len(history)
    column = column_of(select)
    return int(max(active_rounds(history) or history, key=lambda row: row[column])["round"])


def caveat(name: str, federation: Federation, history: History) -> str | None:
    if active_rounds(history):
        return federation.method.caveat(federation.template)
    advice = federation.method.needs
    return f"N/A: {name} acted in no round, so the scores are not its own. {advice}".strip()
