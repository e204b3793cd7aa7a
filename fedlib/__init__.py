"""Debiased federated learning: FedBEAL, FedCB and their baselines."""

import fedlib_compat
from fedlib_support.lazy import on_first_use

__version__ = "0.1.0"

_HOMES = {
    "run": "fedlib.runs.run",
    "load_data": "fedlib.runs.run",
    "load_run": "fedlib.runs.store",
    "predict": "fedlib.runs.predict",
    "Run": "fedlib.runs.store",
    "sweep": "fedlib.api",
    "load_results": "fedlib.studies.results",
    "compare": "fedlib.studies.comparison",
    "scorecard": "fedlib.studies.verdicts",
    "inspect": "data_prep.inspection",
    "Method": "fedlib.federation.method",
    "Task": "fedlib.federation.method",
    "Client": "fedlib.federation.client",
    "BEA": "fedlib.bea",
    "bea_loss": "fedlib.bea",
    "mix": "fedlib.bea",
    "prompt_bank": "fedlib.prompts",
    "concepts": "fedlib.prompts",
    "class_gaussians": "fedlib.alignment",
    "class_scores": "fedlib.alignment",
    "alignment_loss": "fedlib.alignment",
    "sampled_loss": "fedlib.alignment",
    "InputError": "fedlib_support.errors",
    "DivergedError": "fedlib.federation.rounds",
}
__all__ = list(_HOMES)
__getattr__ = on_first_use(__name__, _HOMES)
fedlib_compat.install()


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
