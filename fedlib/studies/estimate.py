"""How long the runs on a data set will take, from the first rounds of the first of them."""

import statistics
import sys
from collections.abc import Iterable

from tqdm import tqdm

from fedlib.runs.plan import Plan
from fedlib.runs.training import Timer

TIMED_ROUNDS = 2


class Estimate:
    """Prints one estimate for each data set."""

    def __init__(self) -> None:
        self.told: set[str] = set()

    def timer(self, plan: Plan, left: Iterable[Plan]) -> Timer:
        def tell(seconds: list[float]) -> None:
            if plan.dataset in self.told or len(seconds) < min(TIMED_ROUNDS, plan.train.rounds):
                return
            self.told.add(plan.dataset)
            plans = list(left) or [plan]
            pace = statistics.fmean(seconds) * plan.train.rounds / _epochs(plan)
            tqdm.write(
                f"At this pace, the {len(plans)} run(s) left on {plan.dataset} take about "
                f"{in_words(pace * sum(map(_epochs, plans)))}. A method with a second network "
                "takes two to three times as long as FedAvg.",
                file=sys.stderr,
            )

        return tell


def _epochs(plan: Plan) -> float:
    s = plan.train
    return s.rounds * s.local_epochs * (1 if plan.method.pooled else s.participation)


def in_words(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} seconds"
