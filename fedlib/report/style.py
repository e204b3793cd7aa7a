"""One look for the whole course: a name and a colour-blind-safe colour for each method."""

import warnings

import pandas as pd
import seaborn as sns

# Colours from the palettes of Okabe and Ito, and of Paul Tol.
METHODS = {
    "solo": ("SOLO", "#999999"),
    "fedavg": ("FedAvg", "#0072B2"),
    "lff": ("LfF", "#332288"),
    "softcon": ("SoftCon", "#117733"),
    "disent": ("Lee et al.", "#AA4499"),
    "fedprox": ("FedProx", "#56B4E9"),
    "scaffold": ("SCAFFOLD", "#999933"),
    "moon": ("MOON", "#44AA99"),
    "fedbn": ("FedBN", "#661100"),
    "mixup": ("mixup", "#E69F00"),
    "cutmix": ("cutmix", "#DDCC77"),
    "fedbeal": ("FedBEAL", "#D55E00"),
    "frozen-random": ("frozen random", "#CC79A7"),
    "frozen-etf": ("frozen ETF", "#555555"),
    "fedcb": ("FedCB", "#009E73"),
    "fedbeal+fedcb": ("FedBEAL + FedCB", "#882255"),
}


def label(method: str) -> str:
    return METHODS.get(method, (method,))[0]


def colour(method: str) -> str:
    """A reader's own method is black."""
    return METHODS.get(method, ("", "#000000"))[1]


def use_style() -> None:
    """Set up Matplotlib, pandas and warnings for a notebook."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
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
