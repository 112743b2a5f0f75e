"""`track` gives objects steady ids, frame by frame, and writes them in DAVIS's layout."""

import gc
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import slotkit
from clip_files import COLOURS, sliding, write_davis, write_frames, write_video
from helpers import snapshot
from slotkit.images import read_clip


@pytest.fixture(params=["none", "carry"])
def model(request, by_colour_alone):
    return slotkit.load(by_colour_alone, [f"model.predictor={request.param}"])


def ids_of_truth(model, labels, frames=None):
    """For each frame, the id that lies on most of each true object."""
    tracked = model.track(COLOURS[labels] if frames is None else frames)
    return [
        {n: np.bincount(found.id_labels.numpy()[truth == n]).argmax() for n in np.unique(truth)[1:]}
        for truth, found in zip(labels, tracked, strict=True)
    ]


def test_objects_keep_their_ids(model):
    first, *later = ids_of_truth(model, sliding(14))
    assert 0 < first[1] != first[2] > 0
    assert all(ids == first for ids in later)


def test_a_hidden_object_gets_its_id_back_and_a_new_one_gets_a_new_id(model):
    labels = sliding(14)
    labels[4:9][labels[4:9] == 1] = 0
    labels[6:, 8:20, 54:66] = 3
    ids = ids_of_truth(model, labels)
    assert ids[-1][1] == ids[0][1]
    assert ids[-1][2] == ids[0][2]
    assert ids[-1][3] == ids[6][3] > max(ids[0].values())


def test_a_cut_starts_afresh(model):
    labels = sliding(8)
    frames = COLOURS[labels]
    frames[4:][labels[4:] == 0] = 230
    ids = ids_of_truth(model, labels, frames)
    assert ids[0] == ids[3]
    assert ids[4] == ids[7]
    assert min(ids[4].values()) > max(ids[3].values())


def test_a_stream_is_read_frame_by_frame_and_nothing_piles_up(model):
    read, buffer = [], np.zeros((48, 72, 3), np.uint8)

    def camera():
        for frame in itertools.cycle(COLOURS[sliding(18)]):
            read.append(None)
            buffer[:] = frame
            yield buffer

    def tensors_after(count):
        for _ in range(count):
            next(tracked)
        return sum(type(one) is torch.Tensor for one in gc.get_objects())

    tracked = model.track(camera())
    first = next(tracked)
    assert len(read) == 1
    picture = np.asarray(first.overlay())
    gc.collect()
    assert tensors_after(5) + 5 > tensors_after(40)
    assert np.array_equal(first.overlay(), picture)


def test_picking_objects_keeps_their_ids(model):
    found = next(model.track(COLOURS[sliding(1)]))
    assert found[1].id == found[[1]].ids.item() == found.ids[1]
    assert found[[1]].id_labels.unique().tolist() == [0, found.ids[1]]


@pytest.mark.parametrize("photo", [COLOURS[sliding(1)[0]], Image.new("RGB", (8, 8)), 5])
def test_what_is_no_clip_is_refused(by_colour, photo):
    with pytest.raises(slotkit.SlotkitError, match="iterable of photos"):
        slotkit.load(by_colour).track(photo)


def test_the_command_writes_what_score_reads_and_what_eval_scores(by_colour_alone, cli):
    root, model = write_davis(Path("DAVIS")), by_colour_alone
    status, *_ = cli("track", root / "JPEGImages/480p", "--out", "out", "--model", model)
    assert status == 0
    assert Image.open("out/two/00005.png").mode == "P"
    assert len(list(read_clip(Path("out/two.overlay.mp4")))) == 6
    ours = slotkit.evaluate(model, root, refine=True, overrides=["data=davis"])
    files = slotkit.score("out", root, overrides=["data=davis"], report="report.html")
    assert files.scores["masks"] == pytest.approx(ours.scores["attention"], abs=0.05)
    assert files.scores["masks"]["j"] > 0.8
    assert Path("report.html").read_text().count("<img") == 4


def test_only_a_clips_own_results_are_replaced(by_colour):
    write_video("a.mp4", COLOURS[sliding(3)])
    for _ in range(2):
        slotkit.track("a.mp4", out="out", model=by_colour)
    write_video("a.mp4", COLOURS[sliding(4)])
    write_frames(Path("theirs/a"), sliding(1), "{:05}.png")
    for out in map(Path, ("out", "theirs")):
        before = snapshot(out)
        with pytest.raises(slotkit.SlotkitError, match="not made from this clip"):
            slotkit.track("a.mp4", out=out, model=by_colour)
        assert snapshot(out) == before


def test_a_broken_video_or_frame_is_named_and_the_rest_is_done(by_colour, cli):
    write_frames(Path("all/walk"), COLOURS[sliding(3)], "{}.jpg")
    for name in ("all/walk/1.jpg", "all/broken.mp4"):
        Path(name).write_bytes(b"words")
    status, _, errors = cli("track", "all", "--out", "out", "--model", by_colour)
    assert status == 1
    assert "1.jpg" in errors
    assert "broken.mp4" in errors
    assert {path.name for path in snapshot(Path("out"))} == {"0.png", "2.png", "walk.overlay.mp4"}
