"""The TFRecord data sets, on files that another library writes."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import slotkit
from archives import MULTI_OBJECT, write_tfrecords

PATH = Path("scenes.tfrecords")


def opened(name, split=None, size=64, **options):
    data = {"name": name, "root": PATH, **options}
    return slotkit.open_dataset(
        {"model": {"grouper": "sa", "image_size": size}, "data": data}, split
    )


@pytest.mark.parametrize(
    ("name", "channels"), [*((name, 3) for name in MULTI_OBJECT), ("multi_dsprites", 1)]
)
def test_images_masks_and_factors_are_the_files_own(name, channels):
    images, owners = write_tfrecords(name, PATH, channels=channels)
    crop = np.s_[29:221, 64:256] if name == "clevr" else np.s_[:, :]
    size, backgrounds = len(owners[0][crop]), MULTI_OBJECT[name][3]
    dataset = opened(name, size=size)
    inputs, truth = dataset.inputs([0, 2], [0, 0]), dataset.truth([0, 2], size).instances
    for row, scene in enumerate((0, 2)):
        assert (inputs[row].permute(1, 2, 0).numpy() == images[scene][crop]).all()
        assert (truth[row].numpy() == (owners[scene][crop] - backgrounds + 1).clip(0)).all()
    assert dataset.channels == channels
    if name == "objects_room":
        assert not dataset.factors
    else:
        assert dataset.factors["present"][:3].sum(axis=1).tolist() == [1, 2, 3]
        assert dataset.factors["x"][2, :3].tolist() == [21, 22, 23]
        assert dataset.factors["shape"].dtype.kind == "U"
    slotkit.testing.check_dataset({"name": name, "root": PATH})


def test_splits_share_no_scene_however_many_are_read():
    write_tfrecords("tetrominoes", PATH, scenes=60)
    assert opened("tetrominoes", "val").ids == ["18", "38", "58"]
    assert opened("tetrominoes", "test", scenes=40).ids == ["19", "39"]
    assert len(opened("tetrominoes")) == 54
    few = opened("tetrominoes", max_objects=1)
    assert all(int(name) % 3 == 0 for name in few.ids) and few.max_objects == 1
    assert opened("tetrominoes", "test", hold_out="x > 20").ids == ["59"]


@pytest.mark.parametrize("fault", ["cut", "half a record", "empty", "text", "other set", "flipped"])
def test_a_truncated_or_wrong_file_is_named_and_nothing_is_cached(fault):
    write_tfrecords("objects_room" if fault == "other set" else "multi_dsprites", PATH)
    content = PATH.read_bytes()
    faults = {
        "cut": content[: len(content) // 2],
        "half a record": gzip.compress(gzip.decompress(content)[:-500]),
        "empty": b"",
        "text": gzip.compress(b"<html>Not found</html>"),
        "other set": content,
        "flipped": content[:-6] + b"?" + content[-5:],
    }
    PATH.write_bytes(faults[fault])
    with pytest.raises(slotkit.SlotkitError, match=r"Cannot read .*scenes.tfrecords as Multi"):
        opened("multi_dsprites")
    assert not any(file.stat().st_size for file in Path("cache").glob("*/*"))
