"""A CSV or TSV file with a row an image."""

import csv
import io
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from data_prep.errors import InputError
from data_prep.readers.listing import SPLITS, Entry, Listing, split_named
from data_prep.readers.text import key, read_text, unquoted

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
COLUMNS = ("path", "label", "split", "site", "attribute", "patient")
SEPARATORS = ",;\t|"


def read_manifest(manifest: Path) -> Listing:
    rows = list(_rows(manifest))
    if not rows:
        raise InputError(f"{manifest} has a header but no rows.")
    # An optional column counts if any row fills it. Only a patient may then be unknown.
    needed = [c for c in COLUMNS[:-1] if c in ("path", "label") or any(r.get(c) for _, r in rows)]
    listing, lines, listed = Listing(), dict[Path, int](), cache(_names_in)
    for line, row in rows:
        where = f"{manifest}, line {line}"
        if empty := [column for column in needed if not row.get(column)]:
            raise InputError(f"{where}: the {empty[0]} is empty. Fill it in, or remove the row.")
        if "split" in needed:
            if not (split := split_named(row["split"])):
                raise InputError(
                    f"{where}: the split {row['split']!r} is none of {', '.join(SPLITS)}."
                )
            row["split"] = split
        name = row.pop("path").replace("\\", "/")
        path = manifest.parent / name
        if not path.is_file():  # try again, blind to letter case and to how accents are stored
            path = Path(path.anchor)
            for part in (manifest.absolute().parent / name).parts[1:]:
                near = [] if (path / part).exists() else listed(path).get(key(part), [])
                path /= near[0] if len(near) == 1 else part
        if not path.is_file():
            raise InputError(
                f"{where}: there is no file {name!r}. Paths start at the manifest's folder."
            )
        if (first := lines.setdefault(path.resolve(), line)) != line:
            raise InputError(f"{where}: {name!r} is already listed on line {first}.")
        name = (
            path.relative_to(manifest.parent).as_posix()
            if path.is_relative_to(manifest.parent)
            else name
        )
        listing.entries.append(Entry(name, path, **row))
    return listing


def _names_in(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for path in folder.iterdir() if folder.is_dir() else ():
        names.setdefault(key(path.name), []).append(path.name)
    return names


def _rows(manifest: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not empty, with its line number. Every value stays text."""
    lines = read_text(manifest).split("\n")
    start, separator, header = _header(manifest, lines)
    if twice := [column for column in COLUMNS if header.count(column) > 1]:
        raise InputError(f"{manifest}, line {start + 1}: there are two columns named {twice[0]}.")
    # Spaces between a closing quote and the separator would pass for a stray quote.
    body = re.sub(
        rf'" +(?={re.escape(separator)}|$)', '"', "\n".join(lines[start + 1 :]), flags=re.M
    )
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            line, cells = start + 1 + reader.line_num, [cell.strip() for cell in cells]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{manifest}, line {line}: more values than the header has columns. Put "
                    f"quotes around a value that contains {separator!r}."
                )
            if any(cells) and [_heading(cell) for cell in cells] != header:
                yield line, {c: v for c, v in zip(header, cells, strict=False) if c in COLUMNS}
    except csv.Error as error:
        raise InputError(
            f"{manifest}, line {line + 1}: a quote is out of place ({error})."
        ) from None


def _header(manifest: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names a path and a label: its index, its separator and its names."""
    for index, line in enumerate(lines[:100]):
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            names = [_heading(cell) for cell in cells]
            if "path" in names and "label" in names:
                return index, separator, names
    raise InputError(
        f"{manifest} has no header with the columns path and label, separated by a comma, a "
        f"semicolon, a tab or a bar. It begins: {next((s for s in lines if s.strip()), '')[:80]!r}."
    )


def _heading(cell: str) -> str:
    return key(unquoted(cell))
