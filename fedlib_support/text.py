"""Text files and names, as people really save and type them."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import chardet

from fedlib_support.errors import InputError

MAX_TEXT_BYTES = 2**30
# A few class names are too little to tell the old encodings apart, so only one of those is offered.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\x1a]")
_QUOTES = "\"'“”„‟‘’‚«»"


def read_text(path: Path) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252 text, with every line end as "\\n"."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES:,} bytes for text.")
        raw = path.read_bytes()
        found = chardet.detect(raw, max_bytes=MAX_TEXT_BYTES, include_encodings=ENCODINGS)
        text = raw.decode(found["encoding"]) if found["encoding"] else None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file in a known encoding. Save it as UTF-8 text.")
    if found["encoding"] == "Windows-1252":
        _check_western(path, text)
    return re.sub("\r*\n|[\r\x85\u2028]", "\n", _INVISIBLE.sub("", text))


def _check_western(path: Path, text: str) -> None:
    """Any bytes pass for Windows-1252, so say how the names came out, and refuse nonsense."""
    words = re.findall(r"[A-Za-z¡-ÿ]+", text)
    accented = [word for word in words if not word.isascii() and len(word) > 1]
    garbled = [word for word in accented if re.search(r"^[¡-ÿ]+$|[¡-ÿ]{4}", word)]
    if 2 * len(garbled) > len(accented):
        raise InputError(
            f"{path} is in an encoding that cannot be told for sure, such as GBK or Windows-1251: "
            f"it would read as {garbled[0][:40]!r}. Save it as UTF-8 text."
        )
    if accented:
        warnings.warn(
            f"{path} was read as Windows-1252. If {accented[0][:40]!r} is wrong, save it as UTF-8.",
            stacklevel=2,
        )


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


def some(items: list[str], most: int = 5) -> str:
    """The first few, for a message."""
    return "; ".join(items[:most]) + f"; and {len(items) - most:,} more" * (len(items) > most)
