"""The user's folders, archives and arrays."""

import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from helpers import picture, write_images

import fedlib
from data_prep import InputError, load_source, own, stored
from data_prep.readers import archives


def fingerprint(path):
    return fedlib.load_data(path, "smoke").fingerprint


def files_of(root):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in root.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("layout", "sites", "splits"),
    [
        ("{c}", {}, {"train": 58, "test": 14}),
        ("{p}/{c}", {}, {"train": 24, "val": 24, "test": 24}),
        ("{s}/{c}", {"A": 36, "B": 36}, {"train": 58, "test": 14}),
        ("{s}/{p}/{c}", {"A": 36, "B": 36}, {"train": 24, "val": 24, "test": 24}),
        ("wrap/per/{p}/{s}/{c}", {"A": 36, "B": 36}, {"train": 24, "val": 24, "test": 24}),
    ],
)
def test_layouts(tmp_path, layout, sites, splits):
    places = {
        layout.format(s=s, p=p, c=c)
        for s in "AB"
        for p in ("train", "Validation", "test")
        for c in ("cat", "dog")
    }
    report = fedlib.inspect(write_images(tmp_path, sorted(places), 72 // len(places)))
    assert report["classes"] == {"cat": 36, "dog": 36}
    assert (report["clients"], report["splits"]) == (sites, splits)
    data = fedlib.load_data(tmp_path, "smoke")
    assert (data.site_names, len(data.clients)) == (list(sites), len(sites) or 3)


def test_a_messy_folder_and_its_archives_equal_the_clean_one(tmp_path):
    folders = [f"{split}/{name}" for split in ("train", "val", "test") for name in ("a", "é b")]
    clean = write_images(tmp_path / "clean", folders)
    messy = shutil.copytree(clean, tmp_path / "my [new] données" / "wrapper")
    (messy / "val").rename(messy / "valid")
    (messy / "test/é b").rename(messy / "test/e\u0301 b")
    (messy / "train/a/0.png").rename(messy / "train/a/0.PNG")
    write_images(messy, [".ipynb_checkpoints", "train/.hidden", "__MACOSX/train/a"])
    for litter in (".DS_Store", "train/a/Thumbs.db", "train/a/._0.png", "train/notes.docx"):
        (messy / litter).write_text("litter")
    before = files_of(messy)
    packed = [shutil.make_archive(tmp_path / "x", kind, messy.parent) for kind in ("zip", "gztar")]
    assert {fingerprint(path) for path in (messy.parent, *packed)} == {fingerprint(clean)}
    assert fedlib.inspect(messy)["skipped"]["train/notes.docx"] == "not an image file"
    assert files_of(messy) == before


def test_a_class_missing_from_a_site_or_split_keeps_one_class_map(tmp_path):
    folders = ["A/train/ant", "A/train/cow", "B/train/bee", "B/train/cow", "B/test/cow"]
    data = fedlib.load_data(write_images(tmp_path, folders), "smoke", validation=0)
    assert data.label_counts().tolist() == [[3, 0, 3], [0, 3, 3]]
    assert data.test.labels.tolist() == [2, 2, 2]


def test_the_cache_answers_until_a_file_changes(tmp_path, monkeypatch):
    first = fingerprint(write_images(tmp_path, "ab", 6))
    with monkeypatch.context() as patch:
        patch.setattr(stored, "decode_all", lambda *_: 1 / 0)
        assert fingerprint(tmp_path) == first
    picture(99).save(tmp_path / "a/0.png")
    second = fingerprint(tmp_path)
    (tmp_path / "a/0.png").rename(tmp_path / "b/9.png")
    assert len({first, second, fingerprint(tmp_path)}) == 3


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ([], "has no images"),
        (["cat"], "only one class, 'cat'"),
        (["."], "no class folders"),
        (["cat", "dog", "dog/old"], r"old.0\.png lies deeper"),
        (["cat/p1", "cat/p2", "dog/p3"], "site/class/image or class/patient/image"),
    ],
)
def test_unusable_folders_are_refused(tmp_path, cli, folders, message):
    write_images(tmp_path, folders)
    with pytest.raises(InputError, match=message):
        own.prepare(tmp_path)
    assert cli("inspect", tmp_path).code == 2


@pytest.mark.parametrize("member", ["../out.png", "a/../../out.png", "{}/out.png", "..\\out.png"])
def test_a_member_that_leads_outside_is_refused(tmp_path, member):
    member = member.format(tmp_path)
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr(member, "x")
    with tarfile.open(tmp_path / "x.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(member), io.BytesIO())
    for name in ("x.zip", "x.tar"):
        with pytest.raises(InputError, match="leads outside its folder"):
            own.prepare(tmp_path / name)
    assert not list(tmp_path.parent.glob("**/out.png"))


def test_a_link_in_an_archive_is_refused(tmp_path):
    link = tarfile.TarInfo("cat")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "x.tar", "w") as archive:
        archive.addfile(link)
    with pytest.raises(InputError, match="is a link"):
        own.prepare(tmp_path / "x.tar")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_oversized_or_cut_archive_is_refused(tmp_path, monkeypatch, kind):
    path = tmp_path / shutil.make_archive(tmp_path / "x", kind, write_images(tmp_path / "in", "ab"))
    with monkeypatch.context() as patch:
        patch.setattr(archives, "MAX_UNPACKED_BYTES", 2000)
        with pytest.raises(InputError, match="over the limit"):
            own.prepare(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="Cannot unpack"):
        own.prepare(path)


@pytest.mark.parametrize("shape", [(16, 16), (16, 16, 3)])
def test_a_medmnist_file(tmp_path, shape):
    images = np.random.default_rng(0).integers(256, size=(12, *shape), dtype=np.uint8)
    both = {"images": images, "labels": np.arange(12)[:, None]}
    np.savez(tmp_path / "x.npz", **{f"{s}_{k}": both[k] for s in ("train", "test") for k in both})
    source = load_source(str(tmp_path / "x.npz"), 16)
    assert source.classes == [str(k) for k in range(12)]
    assert torch.equal(source.test.labels, torch.arange(12))
    np.testing.assert_array_equal(source.train.images[:, 0], images.reshape(12, 16, 16, -1)[..., 0])


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.array([0, None], dtype=object), "needs pickle"), (np.eye(2), "one whole number or name")],
)
def test_an_unusable_npz_is_refused(tmp_path, labels, message):
    np.savez(tmp_path / "x.npz", train_images=np.zeros((2, 16, 16), np.uint8), train_labels=labels)
    with pytest.raises(InputError, match=message):
        own.prepare(tmp_path / "x.npz")
