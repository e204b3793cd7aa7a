"""One look for the whole course: a name and a colour-blind-safe colour for each method."""

import pandas as pd
import seaborn as sns

# Colours from the palettes of Okabe and Ito, and of Paul Tol.
METHODS = {
    "solo": ("SOLO", "#999999"),
    "fedavg": ("FedAvg", "#0072B2"),
    "mixup": ("mixup", "#E69F00"),
    "cutmix": ("cutmix", "#DDCC77"),
    "fedbeal": ("FedBEAL", "#D55E00"),
}


def label(method: str) -> str:
    return METHODS.get(method, (method,))[0]


def colour(method: str) -> str:
    """A reader's own method is black."""
    return METHODS.get(method, ("", "#000000"))[1]


def use_style() -> None:
    """Set up Matplotlib and pandas for a notebook."""
    figures = {
        "figure.dpi": 90,
        "figure.constrained_layout.use": True,
        "figure.figsize": (6.4, 3.6),
    }
    sns.set_theme(
        context="notebook", style="ticks", palette="colorblind", font_scale=0.9, rc=figures
    )
    pd.set_option(
        "display.width", 160, "display.max_columns", 30, "display.html.use_mathjax", False
    )
