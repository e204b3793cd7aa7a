"""What ships with the package: prompts, concepts, embeddings, notebooks, studies and results."""

from pathlib import Path

HERE = Path(__file__).parent


def shipped(name: str) -> Path:
    """A folder of these. A checkout keeps the last three beside the package."""
    return HERE / name if (HERE / name).is_dir() else HERE.parents[1] / name
