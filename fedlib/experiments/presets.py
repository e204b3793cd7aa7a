"""The named data sets, and what each preset sets for them.

A setting comes from the first of these that has it: the caller, the data set's entry for the
preset, the data set, and the default beside the setting's definition.
"""

from dataclasses import dataclass
from typing import Any

Values = dict[str, Any]

PRESETS = ("smoke", "tutorial", "cpu", "paper")


@dataclass(frozen=True)
class Dataset:
    always: Values
    presets: dict[str, Values]


# Enough to reach every line of every method, and to learn next to nothing.
SMOKE: Values = {
    "train_images": 600,
    "test_images": 200,
    "clients": 3,
    "rounds": 3,
    "bias_ratio": 0.95,
    "warmup_rounds": 1,
    "bea_steps": 2,
}

FEDBEAL_PAPER: Values = {
    "rounds": 100,
    "local_epochs": 5,
    "validation": 0,
    "unet": "resnet18",
    "bias_weight": 1.0,
    "bea_steps": None,
    "bea_optimizer": "sgd",
    "bea_lr": 0.01,
}

DATASETS = {
    "colored-mnist": Dataset(
        {"source": "mnist", "recipe": "colour", "bias_ratio": 0.999},
        {
            "smoke": SMOKE,
            "tutorial": {"rounds": 16, "validation": 0.05},
            "cpu": {"rounds": 100, "validation": 0},
            "paper": FEDBEAL_PAPER,
        },
    ),
}
