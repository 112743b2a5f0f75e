"""Data sets that come as one large file."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import archives
import slotkit
from slotkit_datasets.dsprites import DSprites
from slotkit_datasets.shapes3d import Shapes3D

SETS = pytest.mark.parametrize(
    ("cls", "name"), [(DSprites, "dsprites"), (Shapes3D, "shapes3d")], ids=["dsprites", "shapes3d"]
)


def written(name, **changes):
    file, write = archives.WRITERS[name]
    return Path(file).absolute(), write(file, **changes)


def read(cls, root, indices=(0,)):
    inputs = cls(image_size=64, root=root).inputs(indices, [0] * len(indices))
    return slotkit.images.as_floats(inputs).permute(0, 2, 3, 1)


@SETS
def test_the_images_are_the_files_own(cls, name):
    path, images = written(name)
    expected = images[..., None].repeat(3, axis=-1) if name == "dsprites" else images / 255
    for root in (path, path.parent):
        np.testing.assert_allclose(read(cls, root, [77, 3, 77]), expected[[77, 3, 77]], atol=1e-6)
    slotkit.testing.check_dataset({"name": name, "root": path})


@SETS
def test_a_file_is_unpacked_once_wherever_it_moves_and_again_if_it_changes(cls, name, capsys):
    path, images = written(name)
    read(cls, path)
    assert "Caching about" in capsys.readouterr().err
    read(cls, Path(shutil.move(path, "moved")))
    assert "Caching" not in capsys.readouterr().err
    written(name, **{"imgs" if name == "dsprites" else "images": images * 0})
    assert read(cls, path).max() == 0


@SETS
def test_a_cache_file_that_was_cut_short_is_unpacked_again(cls, name):
    path, _ = written(name)
    whole = read(cls, path, [-1])
    next(p for p in Path("cache/arrays").iterdir() if not p.suffix).write_bytes(b"short")
    assert torch.equal(read(cls, path, [-1]), whole)


@SETS
@pytest.mark.parametrize("fault", ["cut", "empty", "other", "damaged", "size", "rows"])
def test_a_truncated_or_wrong_file_is_named_and_nothing_is_cached(cls, name, fault):
    path, images = written(name)
    content, key = path.read_bytes(), "imgs" if name == "dsprites" else "images"
    if fault in ("size", "rows"):
        written(name, **{key: images[:, :32] if fault == "size" else images[1:]})
    else:
        other = written("shapes3d" if name == "dsprites" else "dsprites")[0].read_bytes()
        third = len(content) // 3
        damaged = content[:third] + bytes(300) + content[third + 300 :]
        faults = {"cut": content[:-100], "empty": b"", "other": other, "damaged": damaged}
        path.write_bytes(faults[fault])
    with pytest.raises(slotkit.SlotkitError, match=f"Cannot read .*{path.name} as"):
        read(cls, path)
    assert not any(file.stat().st_size for file in Path("cache").glob("*/*"))


def test_a_pickle_in_place_of_the_table_is_not_loaded():
    path, _ = written("dsprites", latents_values=np.array([{"a": 1}]))
    with pytest.raises(slotkit.SlotkitError, match="Object arrays cannot be loaded"):
        DSprites(image_size=64, root=path)


def test_a_folder_without_the_file_says_what_to_give(tmp_path):
    with pytest.raises(slotkit.SlotkitError, match=r"holds 0 files named \*.h5"):
        Shapes3D(image_size=64, root=tmp_path)
