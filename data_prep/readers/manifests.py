"""A CSV or TSV file with a row an image."""

from functools import cache
from pathlib import Path

from data_prep.readers.columns import meaning, understood
from data_prep.readers.listing import SPLITS, Entry, Listing, split_named
from fedlib_support.errors import InputError
from fedlib_support.tables import read_table
from fedlib_support.text import key

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
COLUMNS = ("path", "label", "split", "site", "attribute", "patient")


def read_manifest(manifest: Path) -> Listing:
    rows = list(read_table(manifest, COLUMNS[:2], COLUMNS[2:], meaning))
    if not rows:
        raise InputError(f"{manifest} has a header but no rows.")
    rows, notes = understood(manifest, rows)
    # An optional column counts if any row fills it. Only a patient may then be unknown.
    needed = [c for c in COLUMNS[:-1] if c in ("path", "label") or any(r.get(c) for _, r in rows)]
    listing, lines, listed = Listing(notes=notes), dict[Path, int](), cache(_names_in)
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
