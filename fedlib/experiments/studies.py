"""The runs behind the tables in docs/results.md, in the order in which they are made."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from data_prep.errors import lookup
from fedlib.experiments.plan import Plan, make_plan
from fedlib.experiments.presets import Values


class Job(NamedTuple):
    dataset: str
    method: str
    settings: Values


AXES = {"bias_ratio": "β", "alpha": "α"}  # the degrees of bias, which are a table's columns


def column_of(settings: Values) -> str:
    named = [f"{sign} = {settings[n]}" for n, sign in AXES.items() if settings.get(n) is not None]
    return ", ".join(named) or "as given"


def grid(
    datasets: Sequence[str], conditions: list[Values], methods: Sequence[str], seeds: Iterable[int]
) -> list[Job]:
    return [
        Job(dataset, method, condition | {"seed": seed})
        for seed, dataset, condition, method in product(seeds, datasets, conditions, methods)
    ]


BETAS: list[Values] = [{"bias_ratio": 0.99}, {"bias_ratio": 0.999}]
ALPHAS: list[Values] = [{"alpha": 0.05}, {"alpha": 0.1}]
BOTH: Values = {"recipe": "colour", "bias_ratio": 0.98, "alpha": 0.3}
SEEDS = (0, 1, 2)

HEADLINE = ("fedavg", "mixup", "fedbeal")
BASELINES = ("solo", "fedavg", "lff", "softcon", "disent", "fedprox", "scaffold", "moon", "fedbn")
SKEW_METHODS = ("fedavg", "fedprox", "frozen-random", "frozen-etf", "fedcb")

KL_TERMS: list[Values] = [{"bias_weight": 0.0}, {"semantic_weight": 0.0}]
NO_SPREAD: list[Values] = [{"covariance": "none"}, {"prompt_count": 1}]
OTHER_ENCODERS: list[Values] = [{"text_encoder": "mpnet"}, {"text_encoder": "bert"}]


def poster(dataset: str, without: str = "") -> list[Job]:
    """A data set's columns of FedBEAL's poster, with the controls."""
    rest = [method for method in (*BASELINES, "cutmix") if method not in (*HEADLINE, without)]
    return grid([dataset], BETAS, HEADLINE, SEEDS) + grid([dataset], BETAS, rest, SEEDS[:1])


def ablations() -> list[Job]:
    terms = [BETAS[1] | change for change in KL_TERMS]
    heads = [ALPHAS[0] | change for change in (*NO_SPREAD, *OTHER_ENCODERS)]
    return grid(["colored-mnist"], terms, ["fedbeal"], SEEDS[:1]) + grid(
        ["fashion-mnist"], heads, ["fedcb"], SEEDS
    )


def both_biases() -> list[Job]:
    """FedAvg runs twice: at the learning rate it was tuned to, and at that of the others."""
    methods = ("fedavg", "fedbeal", "fedcb", "fedbeal+fedcb")
    return grid(["fashion-mnist"], [BOTH], methods, SEEDS) + grid(
        ["fashion-mnist"], [BOTH | {"lr": 0.01}], ["fedavg"], SEEDS
    )


STUDIES = {
    "colored-mnist": poster("colored-mnist", without="fedbn"),  # LeNet has no BatchNorm
    "calibration": grid(["colored-mnist"], BETAS, ["fedavg"], SEEDS[:1]),
    "corrupted-cifar10": poster("corrupted-cifar10"),
    "collage-cifar10": poster("collage-cifar10"),
    "fashion-mnist": grid(["fashion-mnist"], ALPHAS, SKEW_METHODS, SEEDS),
    "cifar10": grid(["cifar10"], ALPHAS, SKEW_METHODS, SEEDS),
    "ablations": ablations(),
    "both": both_biases(),
    "oct-c8": grid(["oct-c8"], ALPHAS, SKEW_METHODS, SEEDS),
    "kvasir-v2": grid(["kvasir-v2"], ALPHAS, SKEW_METHODS, SEEDS),
}
ONLY_AT_PAPER = ("oct-c8", "kvasir-v2")


def study_names(preset: str) -> list[str]:
    return [name for name in STUDIES if preset == "paper" or name not in ONLY_AT_PAPER]


def study_plans(name: str, preset: str, settings: Values | None = None) -> list[Plan]:
    """A study's runs. The calibration is the one part of the `cpu` tables at the paper's size."""
    preset = "paper" if (name, preset) == ("calibration", "cpu") else preset
    return [
        make_plan(job.dataset, job.method, preset, (settings or {}) | job.settings, remote=True)
        for job in lookup("study", name, STUDIES)
    ]
