"""Which round a run is scored at, and whether that score is the method's at all."""

from fedlib.federation.rounds import Federation

History = list[dict[str, float]]


def active_rounds(history: History) -> History:
    """The rounds in which the method acted. One that records nothing of that always does."""
    return [row for row in history if row.get("acted", True)]


def selected_round(history: History, select: str) -> int:
    """The last round, or the first of the best on validation data among the active ones.

    In a warm-up round the model is FedAvg's, and its score would pass for the method's.
    """
    if select == "last":
        return len(history)
    return int(max(active_rounds(history) or history, key=lambda row: row["val_accuracy"])["round"])


def caveat(name: str, federation: Federation, history: History) -> str | None:
    if active_rounds(history):
        return federation.method.caveat(federation.template)
    advice = federation.method.needs
    return f"N/A: {name} acted in no round, so the scores are not its own. {advice}".strip()
