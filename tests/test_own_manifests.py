"""Manifests, and the splits made from them."""

import unicodedata

import pytest
import torch
from helpers import write_images

import fedlib
from data_prep import InputError

LABELS = ["01", "1", "Café", "NA", "None"]
ROWS = [["path", "label", "site"]]
ROWS += [[f"mes données/{k}.png", LABELS[k % 5], "AB"[k % 2]] for k in range(40)]


def text(rows=ROWS, separator=",", end="\n"):
    return end.join(separator.join(row) for row in rows) + end


@pytest.fixture
def manifest(tmp_path):
    write_images(tmp_path, ["mes données"], 40)

    def write(content):
        (tmp_path / "m.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "m.csv"

    return write


FORMS = {
    "semicolons": text(separator=";"),
    "tabs": text(separator="\t"),
    "bars": text(separator="|"),
    "spaces": text(separator=" , "),
    "quotes": text([[f'"{cell}"' for cell in row] for row in ROWS]),
    "windows": text(end="\r\n").replace("/", "\\").encode("cp1252"),
    "old mac": text(end="\r"),
    "bom": text().encode("utf-8-sig"),
    "utf-16": text(separator="\t").encode("utf-16"),
    "title": "Our study; March, 2026\n\n" + text(),
    "empty rows": text(end="\n,,\n\n"),
    "letter case": text().replace("path,label", "PATH, Label ").replace("Café", "CAFÉ", 1),
    "decomposed": unicodedata.normalize("NFD", text()),
    "other order": text([["x", *row[::-1]] for row in [ROWS[0], *ROWS[:0:-1]]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_manifest_as_people_save_it_equals_the_clean_one(manifest, form):
    clean = fedlib.load_data(manifest(text()), "smoke")
    data = fedlib.load_data(manifest(FORMS[form]), "smoke")
    assert (data.classes, data.site_names) == (LABELS, ["A", "B"])
    assert data.fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text().replace("path", "file"), "no header with the columns path and label"),
        (text().replace("/2.png", "/x.png"), "line 4: there is no file"),
        (text().replace("/2.png", "/1.png"), "line 4: .* already listed on line 3"),
        (text().replace("Café", "", 1), "line 4: the label is empty"),
        (text().replace("Café", "a,b", 1), "line 4: more values"),
        (text().replace("Café", '"a', 1), "line 4: a quote"),
        (text().replace("site", "split"), "line 2: the split 'A'"),
        (text().replace("site", "label"), "two columns named label"),
        (text(ROWS[:1]), "no rows"),
    ],
    ids=range(9),
)
def test_an_unclear_manifest_names_the_line(manifest, content, message):
    with pytest.raises(InputError, match=message):
        fedlib.inspect(manifest(content))


def test_splits_are_stratified_seeded_and_never_divide_a_patient(manifest):
    rows = [[f"mes données/{k}.png", "ab"[k // 20], f"p{k // 2}"] for k in range(40)]
    path, held = manifest(text([["path", "label", "patient"], *rows])), []
    for seed in (0, 0, 1, 2):
        data = fedlib.load_data(path, "smoke", seed, validation=0.25)
        train = torch.cat([own.patients for own in data.clients])
        parts = [set(p.tolist()) for p in (train, data.validation.patients, data.test.patients)]
        assert sum(map(len, parts)) == len(set().union(*parts)) == 20
        assert data.test.labels.bincount().tolist() == [4, 4]
        assert data.validation.labels.bincount().tolist() == [4, 4]
        held.append(parts[1])
    assert held[0] == held[1] != held[2]
