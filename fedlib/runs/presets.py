"""The named data sets, and what each preset sets for them.

A setting comes from the first of these that has it: the caller, the method's tuned values (at
`cpu` only), the data set's entry for the preset, the data set, and the setting's own default.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

Values = dict[str, Any]

Preset = Literal["smoke", "tutorial", "cpu", "paper"]
PRESETS: tuple[str, ...] = get_args(Preset)
MILD_BIAS = 0.99  # the lower β of FedBEAL's table
ADAMW_LR = 1e-3  # in the place of a rate that was chosen for SGD


@dataclass(frozen=True)
class Dataset:
    always: Values
    presets: dict[str, Values]
    tuned: dict[str, Values] = field(default_factory=dict)  # by method; see results/trials.csv
    tuned_mild: dict[str, Values] = field(default_factory=dict)  # in their place, up to MILD_BIAS
    tuned_adamw: dict[str, Values] = field(default_factory=dict)  # in their place, at any bias


# Enough to reach every line of every method, and to learn next to nothing.
SMOKE: Values = {
    "train_images": 600,
    "test_images": 200,
    "clients": 3,
    "rounds": 3,
    "bias_ratio": 0.95,
    "min_client_images": 1,
    "warmup_rounds": 1,
    "bea_steps": 2,
    "bias_epochs": 1,
}

FEDBEAL_PAPER: Values = {
    "rounds": 100,
    "local_epochs": 5,
    "validation": 0,
    "unet": "resnet18-full",
    "bias_weight": 1.0,
    "bea_steps": None,
    "bea_optimizer": "sgd",
    "bea_lr": 0.01,
    "text_encoder": "clip",
}

# The poster is silent on these. They are those of LfF's and Lee et al.'s code.
CIFAR_PAPER: Values = {"model": "resnet18", "augment": "crop-flip", "normalise": "cifar10"}

# The augmenter sees few pairs, for speed. It then needs a small λ to keep the meaning of xⁱ.
MNIST_TUTORIAL: Values = {
    "train_images": 22000,
    "validation": 1 / 11,
    "rounds": 20,
    "pairs": "different",
    "bias_weight": 0.2,
    "bea_steps": 12,
    "bea_batch_size": 32,
}

MNIST_CPU: Values = {
    "rounds": 100,
    "validation": 0,
    "lr": 0.02,
    "lr_schedule": "cosine",
    "weight_decay": 5e-4,
    "warmup_rounds": 3,
    "augmented_share": 1.0,
    "pairs": "different",
    "bias_weight": 0.15,
    "bea_steps": 10,
}

# Sized so that FedBEAL trains in about four minutes on two cores.
NATURAL_CPU: Values = {
    "train_images": 20000,
    "validation": 0,
    "tile_size": 16,
    "rounds": 20,
    "batch_size": 32,
    "lr": 0.02,
    "lr_schedule": "cosine",
    "weight_decay": 5e-4,
    "warmup_rounds": 10,  # the global model must have learned something before it can teach
    "bea_steps": 10,
}

FEDCB_PAPER: Values = {
    "model": "resnet18",
    "rounds": 200,
    "local_epochs": 2,
    "batch_size": 8,
    "lr": 0.01,
    "lr_decay": 0.99,
    "text_encoder": "clip",
}

# What the authors' code does, and their paper does not say.
FEDCB_CODE: Values = {
    "normalise": "imagenet",
    "initial_weights": "pytorch",
    "keep_momentum": True,
    "select": "metric_sum",
}

NATURAL_IMAGES: Values = {
    "model": "cnn",
    "bias_net": "classifier",
    "gce_weight": 1.0,
}

LABEL_SKEW: Values = NATURAL_IMAGES | {
    "clients": 12,
    "alpha": 0.05,
    "participation": 0.5,
    "batch_size": 32,
    "weight_decay": 5e-4,
    "select": "validation",
}

# Where a frozen head helps, at the rate that is best for FedAvg: see the study fashion-mnist-short.
FEW_CLIENTS: Values = {"participation": 0.25, "lr": 0.003}


def attribute_bias(source: str, recipe: str, paper: Values | None = None, **always: Any) -> Dataset:
    return Dataset(
        NATURAL_IMAGES | {"source": source, "recipe": recipe, "bias_ratio": 0.99} | always,
        {
            "smoke": SMOKE,
            "tutorial": {
                "train_images": 4500,
                "test_images": 2000,
                "clients": 4,
                "rounds": 16,
                "batch_size": 32,
            },
            "cpu": NATURAL_CPU,
            "paper": FEDBEAL_PAPER | CIFAR_PAPER | (paper or {}),
        },
    )


def label_skew(
    source: str,
    small: Values,
    full: Values,
    paper: Values,
    tutorial: Values | None = None,
    **always: Any,
) -> Dataset:
    """`small` holds at the smoke and tutorial presets, and `full` at the cpu preset."""
    taught = small | (tutorial or {})
    return Dataset(
        LABEL_SKEW | {"source": source} | always,
        {
            "smoke": SMOKE | {"alpha": 0.5} | small,
            "tutorial": {"train_images": 5000, "test_images": 2000, "rounds": 25} | taught,
            "cpu": {"train_images": 20000, "rounds": 50} | full,
            "paper": FEDCB_PAPER | FEDCB_CODE | paper,
        },
    )


def medical(source: str, bank: str, tau: float, resize: bool = True, **always: Any) -> Dataset:
    small, full = ({"image_size": 32}, {"image_size": 64}) if resize else ({}, {})
    paper = {"text_encoder": "biomedclip", "tau": tau}
    return label_skew(source, small, full, paper, prompts=bank, concepts=bank, **always)


def own_images(path: str) -> Dataset:
    """The user's images: their sites are the clients, or else they are dealt out evenly."""
    return Dataset(
        NATURAL_IMAGES | {"source": path, "clients": 4, "batch_size": 32, "select": "validation"},
        {
            "smoke": SMOKE | {"image_size": 32},
            "tutorial": {"image_size": 32, "rounds": 16},
            "cpu": {"image_size": 64, "rounds": 50},
            "paper": FEDCB_PAPER | {"image_size": 128, "weight_decay": 5e-4},
        },
    )


SUBSET = "fashion-mnist-subset"
PAPER_TILES = ["mnist", "fashion-mnist", "svhn"]

DATASETS = {
    "colored-mnist": Dataset(
        {"source": "mnist", "recipe": "colour", "bias_ratio": 0.999},
        {
            "smoke": SMOKE,
            "tutorial": MNIST_TUTORIAL,
            "cpu": MNIST_CPU,
            "paper": FEDBEAL_PAPER | {"colour_jitter": 1.0},
        },
        tuned={
            "fedavg": {"weight_decay": 2e-3},
            "solo": {"weight_decay": 2e-3, "lr": 0.005},
            "lff": {"weight_decay": 2e-3, "lr": 0.002},
            "softcon": {"weight_decay": 2e-3, "colour_jitter": 1.0},
            "disent": {"weight_decay": 2e-3, "lr": 0.005},
            "fedprox": {"weight_decay": 2e-3},
            "scaffold": {"weight_decay": 2e-3, "lr": 0.002},
            "moon": {"weight_decay": 2e-3, "mu": 0.01},  # it can diverge at a rate of 0.05
            "mixup": {"weight_decay": 2e-3},
            "cutmix": {"weight_decay": 2e-3, "augmented_share": 0.1},
        },
        tuned_mild={
            "solo": {"optimizer": "adamw", "lr": 0.003, "weight_decay": 0.1},
            "lff": {"optimizer": "adamw", "lr": 0.006, "weight_decay": 0.3},
            "disent": {"optimizer": "adamw", "lr": 0.006, "weight_decay": 0.3, "gce_weight": 10.0},
            "mixup": {"weight_decay": 5e-3, "lr": 0.03},
            "cutmix": {"weight_decay": 1e-2, "augmented_share": 0.1},
            "fedprox": {"weight_decay": 2e-3, "mu": 0.001},
            "scaffold": {"weight_decay": 2e-3, "lr": 0.03},  # it can diverge at 0.05
            "moon": {"weight_decay": 2e-3, "mu": 0.001},
        },
        tuned_adamw={
            "lff": {"optimizer": "adamw", "lr": 0.003, "weight_decay": 0.1},
            "disent": {"optimizer": "adamw", "lr": 0.003, "weight_decay": 0.1, "gce_weight": 10.0},
        },
    ),
    "corrupted-cifar10": replace(
        attribute_bias("cifar10", "corruption"),
        tuned={
            "solo": {"lr": 0.05},
            "fedavg": {"lr": 0.05},
            "softcon": {"colour_jitter": 1.0},
            "disent": {"lr": 0.01},
            "fedprox": {"mu": 0.001},
            "scaffold": {"lr": 0.01},
            "moon": {"lr": 0.01, "mu": 0.01},
            "fedbn": {"lr": 0.01},
            "cutmix": {"augmented_share": 0.25, "pairs": "different"},
            "fedbeal": {"augmented_share": 0.25, "pairs": "different", "bias_weight": 0.1},
        },
    ),
    "collage-cifar10": replace(
        attribute_bias("cifar10", "collage", {"tiles": PAPER_TILES}, tiles=["mnist", SUBSET]),
        tuned={
            "solo": {"lr": 0.005},
            "softcon": {"colour_jitter": 1.0, "lr": 0.01},
            "fedprox": {"mu": 0.001},
            "moon": {"lr": 0.01, "mu": 0.01},
            "fedbn": {"lr": 0.01},
            "mixup": {"augmented_share": 0.25},
            "cutmix": {"augmented_share": 0.25},
            "fedbeal": {"lr": 0.01},
        },
        tuned_adamw={
            "lff": {"optimizer": "adamw", "lr": 0.001, "weight_decay": 0.1},
            "disent": {"optimizer": "adamw", "lr": 0.001, "weight_decay": 0.1},
        },
    ),
    "corrupted-fashion": attribute_bias(SUBSET, "corruption", image_size=32),
    "collage-fashion": attribute_bias(SUBSET, "collage"),
    "fashion-mnist": replace(
        label_skew("fashion-mnist", {"source": SUBSET, "tau": 7.5}, {}, {}, FEW_CLIENTS),
        tuned={
            "fedavg": {"lr": 0.003},
            "fedprox": {"mu": 0.1},
            "frozen-random": {"tau": 7.5},
            "frozen-etf": {"tau": 7.5},
        },
    ),
    "cifar10": replace(
        label_skew("cifar10", {}, {}, {}),
        tuned={
            "fedavg": {"lr": 0.003},
            "fedprox": {"mu": 0.1},
            "frozen-etf": {"tau": 7.5, "lr": 0.03},
            "fedcb": {"tau": 7.5},
        },
    ),
    "oct-c8": medical("oct-c8", "oct-c8", 17.5),
    "kvasir-v2": medical("kvasir-v2", "kvasir-v2", 12.5, clients=10, validation=0.125),
    "octmnist": medical("octmnist", "oct-c8", 17.5, resize=False),
}

# FedCB's authors use another τ at α = 0.1 than at 0.05.
PAPER_TAU: dict[tuple[str, float | None], float] = {("oct-c8", 0.1): 12.5, ("kvasir-v2", 0.1): 7.5}


def tuned_values(entry: Dataset, method: str, given: Values) -> Values:
    """Values replace `tuned` only under their own optimiser. A caller's bare `lr` is for SGD."""
    mild = entry.tuned_mild if given.get("bias_ratio", 1) <= MILD_BIAS else {}
    better = (entry.tuned_adamw | mild).get(method)
    optimizer = given.get("optimizer", "sgd" if "lr" in given else None)
    if better and optimizer in (None, better.get("optimizer", "sgd")):
        return better
    return entry.tuned.get(method, {})


def preset_values(dataset: str, method: str, preset: str, given: Values) -> Values:
    """What a run gets beside the caller's checked settings. An unknown `dataset` is a path."""
    entry = DATASETS.get(dataset) or own_images(dataset)
    values = entry.always | entry.presets[preset]
    if preset == "cpu":
        values |= tuned_values(entry, method, given)
    if preset == "paper" and (tau := PAPER_TAU.get((dataset, given.get("alpha")))):
        values["tau"] = tau
    if given.get("optimizer") == "adamw" and values.get("optimizer") != "adamw":
        values["lr"] = ADAMW_LR
    return values
