"""Image collections by name."""

from pathlib import Path

from data_prep.containers import Source
from data_prep.errors import lookup
from data_prep.idx import read_split

SHIPPED_FOLDER = Path(__file__).parent / "shipped"
SHIPPED = {"mnist": [str(digit) for digit in range(10)]}


def load_source(name: str) -> Source:
    classes = lookup("source", name, SHIPPED)
    folder = SHIPPED_FOLDER / name
    return Source(classes, read_split(folder, "train"), read_split(folder, "t10k"), "shipped")
