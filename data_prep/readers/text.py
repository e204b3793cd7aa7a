"""Text files and names, as people really save and type them."""

import codecs
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from data_prep.errors import InputError

MAX_TEXT_BYTES = 2**30
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\x1a]")
_QUOTES = "\"'“”„‟‘’‚«»"


def read_text(path: Path) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252 text, with every line end as "\\n"."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES:,} bytes for text.")
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    encodings = [name for mark, name in _MARKS.items() if raw.startswith(mark)][:1]
    if not encodings and b"\0" in raw[:200]:  # UTF-16 without its mark
        encodings = ["utf-16-le" if raw[1:200:2].count(0) > raw[:200:2].count(0) else "utf-16-be"]
    for encoding in encodings or ("utf-8", "cp1252"):
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text and not raw.startswith(b"PK\3\4"):
            return re.sub("\r*\n|[\r\x85\u2028]", "\n", _INVISIBLE.sub("", text))
    raise InputError(f"{path} is not a text file in a known encoding. Save it as UTF-8 text.")


def tidy(name: str) -> str:
    """Composed accents, single plain spaces, and none at the ends."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def unquoted(text: str) -> str:
    """Tidied, and without straight or curly quotes around it."""
    text = tidy(text)
    return (
        text[1:-1].strip() if len(text) > 1 and text[0] in _QUOTES and text[-1] in _QUOTES else text
    )


def key(name: str) -> str:
    """Names with the same key are one name, whatever their letter case and spacing."""
    return tidy(name).casefold()


def number_names(names: Iterable[str]) -> tuple[list[str], list[int]]:
    """The distinct names in order, each in its commonest spelling, and each entry's number."""
    spellings = [tidy(name) for name in names]
    counts = Counter(spellings)
    commonest = {key(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    numbers = {folded: number for number, folded in enumerate(sorted(commonest))}
    return [commonest[folded] for folded in numbers], [numbers[s.casefold()] for s in spellings]
