"""Prompt banks and concepts: from class names to the sentences that a text encoder reads."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_prep.errors import InputError, unknown
from data_prep.readers.text import key, read_text, unquoted

ASSETS = Path(__file__).parent / "assets"


@dataclass(frozen=True)
class PromptBank:
    templates: list[str]  # each with "{}" where the concept goes

    def __len__(self) -> int:
        return len(self.templates)

    def fill(self, concept: str) -> list[str]:
        return [template.replace("{}", concept) for template in self.templates]


def prompt_bank(name: str | Path = "generic") -> PromptBank:
    """`"oct-c8"`, `"kvasir-v2"`, `"generic"`, or a text file with a prompt on each line."""
    templates = []
    for where, line in _lines("prompt bank", name, ASSETS / "prompts"):
        template = re.sub(r"\{\s*\}", "{}", unquoted(line))
        if "{}" not in template:
            raise InputError(
                f"{where}: the prompt {line!r} has no {{}} for the class name. Add one, or start "
                "the line with # to make it a comment."
            )
        templates.append(template)
    return PromptBank(templates)


def concepts(classes: Sequence[str], name: str | Path | None = None) -> list[str]:
    """The words for each class, bound by the class's name and never by position.

    `name` is `"oct-c8"`, `"kvasir-v2"`, or a text file of `class: concept` lines. Without it, the
    concepts are the class names, with spaces for underscores.
    """
    if name is None:
        return [label.replace("_", " ") for label in classes]
    table: dict[str, str] = {}
    for where, line in _lines("concept list", name, ASSETS / "concepts"):
        pairs = [pair for separator in "\t:=;,|" if (pair := _cut(line, separator))]
        if not pairs:
            raise InputError(f"{where}: expected 'class: concept', found {line!r}.")
        # A concept may contain a separator, so take the cut that leaves a class on the left.
        label, concept = next((p for p in pairs if key(p[0]) in map(key, classes)), pairs[0])
        if table.setdefault(key(label), concept) != concept:
            raise InputError(f"{where}: the class {label!r} already has another concept.")
    if missing := [label for label in classes if key(label) not in table]:
        raise InputError(
            f"{name} has no concept for {', '.join(missing)}. It names: {', '.join(table)}."
        )
    return [table[key(label)] for label in classes]


def _cut(line: str, separator: str) -> tuple[str, str] | None:
    label, *rest = next(csv.reader([line], delimiter=separator))
    concept = unquoted(separator.join(rest).strip(separator))
    return (unquoted(label), concept) if concept else None


def _lines(kind: str, name: str | Path, shipped: Path) -> list[tuple[str, str]]:
    """A shipped list's or a user's lines, with their places. Blanks and comments are left out."""
    files = {path.stem: path for path in shipped.glob("*.txt")}
    path = files.get(str(name), Path(name).expanduser())
    if not path.is_file():
        raise InputError(
            f"{unknown(kind, str(name), files)} Or give the path of a text file that exists."
        )
    # A spreadsheet pads its lines with separators.
    lines = [line.strip().rstrip(",;\t ") for line in read_text(path).split("\n")]
    kept = [(f"{path}, line {n}", s) for n, s in enumerate(lines, 1) if s and not s.startswith("#")]
    if not kept:
        raise InputError(f"The {kind} {path} is empty.")
    return kept
