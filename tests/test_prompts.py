"""Prompt banks and concepts."""

import hashlib
import unicodedata

import pytest
import torch
from helpers import smoke

from data_prep import catalogue
from fedlib import InputError, prompt_bank
from fedlib.prompts import concepts

PROMPTS = ["a photo of {}.", "{}, in a café", "the doctor's {}"]


@pytest.mark.parametrize(
    ("name", "count", "md5"),
    [
        ("oct-c8", 28, "797758625fd8d067711fc7aea95a3640"),
        ("kvasir-v2", 24, "34aef1a3ff9045573a48c5ea06a5c1d5"),
    ],
)
def test_the_papers_banks_to_the_letter(name, count, md5):
    """The checksums are of the supplement's two tables, a prompt a line, with {} for { }."""
    templates = prompt_bank(name).templates
    assert len(templates) == count
    assert hashlib.md5("\n".join(templates).encode()).hexdigest() == md5


def test_the_generic_bank_is_what_the_two_share():
    shared = set(prompt_bank("oct-c8").templates) & set(prompt_bank("kvasir-v2").templates)
    assert sorted(prompt_bank("generic").templates) == sorted(shared)
    assert len(shared) == 12


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("form", ["{}", "  “{}” ", '"{}";;'])
def test_a_users_bank_as_people_save_it(tmp_path, encoding, end, form):
    lines = ["# mine", "", *(form.format(p.replace("{}", "{ }")) for p in PROMPTS), ""]
    (tmp_path / "mine.txt").write_bytes(end.join(lines).encode(encoding))
    assert prompt_bank(tmp_path / "mine.txt").templates == PROMPTS


@pytest.mark.parametrize(
    ("text", "message"), [("a {}\n\na photo\n", "line 3: .*has no {}"), ("\n# none\n", "is empty")]
)
def test_a_bad_bank_is_refused(tmp_path, text, message):
    (tmp_path / "mine.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        prompt_bank(tmp_path / "mine.txt")


def test_concepts_are_bound_by_name():
    assert concepts(["MH", "dr"], "oct-c8") == ["macular hole", "diabetic retinopathy"]
    assert concepts(catalogue.KVASIR, "kvasir-v2")[5] == "Z-line"
    assert concepts(["sea_lion"]) == ["sea lion"]
    with pytest.raises(InputError, match="no concept for cat"):
        concepts(["MH", "cat"], "oct-c8")


@pytest.mark.parametrize("separator", [": ", "\t", ",", " ; ", "="])
def test_a_users_concepts(tmp_path, separator):
    lines = [f"NA{separator}no finding, left", f"CAFÉ {separator}bar"]
    (tmp_path / "mine.txt").write_text(unicodedata.normalize("NFD", "\n".join(lines)), "utf-8")
    assert concepts(["café", "NA"], tmp_path / "mine.txt") == ["bar", "no finding, left"]


def test_tables_with_a_title_and_a_header(tmp_path):
    (tmp_path / "bank.csv").write_text('Table 1\n\nPrompts\n"{}, seen"\n')
    assert prompt_bank(tmp_path / "bank.csv").templates == ["{}, seen"]
    (tmp_path / "words.csv").write_text('Table 2\nConcept,notes,Class\n"big, red",x,a\nsmall,,b\n')
    assert concepts(["b", "a"], tmp_path / "words.csv") == ["small", "big, red"]


def test_editing_a_prompt_file_makes_a_new_run(tmp_path):
    bank = tmp_path / "mine.txt"
    bank.write_text("a photo of {}.\nan image of {}.")
    first = smoke("fedcb", "fashion-mnist", prompts=bank, rounds=1)
    bank.write_text("a photo of {}.\nthe photo shows {}.")
    second = smoke("fedcb", "fashion-mnist", prompts=bank, rounds=1)
    assert not torch.equal(first.model.head.mean, second.model.head.mean)
