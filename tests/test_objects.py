"""`model.objects`: its record, the finder, zooming, COCO files, and AP."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pycocotools import mask as runs
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import masks_to_boxes

import slotkit
from slotkit.images import read_labels
from slotkit.segmentation.objects import run_lengths
from slotkit.segmentation.segmenter import Segmenter
from slotkit_finders.pieces import Pieces

BOXES = {"red": [(12, 12, 40, 36), (72, 60, 96, 84)], "blue": [(20, 56, 44, 80)]}


@pytest.fixture
def model(by_colour):
    """Groups by colour, so its right answer on a drawing is known."""
    config = slotkit.read_config(by_colour, ["model.num_slots=3", "model.image_size=96"])
    Path(by_colour).write_text(config.to_toml())
    return slotkit.load(by_colour)


def drawing(boxes=BOXES, size=(120, 96)):
    photo = Image.new("RGB", size, "white")
    for colour, corners in boxes.items():
        for box in corners:
            photo.paste(colour, box)
    return photo


def assert_boxes(found, expected, pixels=2):
    assert len(found) == len(expected)
    errors = (found.boxes[:, None] - torch.tensor(expected)).abs().amax(dim=-1)
    assert errors.amin(dim=0).max() <= pixels


def test_separate_look_alikes_are_separate_objects_and_the_background_is_none(model):
    found = model.objects(drawing(), refine=False)
    assert_boxes(found, BOXES["red"] + BOXES["blue"])
    assert found.labels.shape == (96, 120)
    assert found.labels[0, 0] == 0
    assert torch.equal(found.masks, torch.stack([found.labels == i for i in (1, 2, 3)]))
    assert torch.equal(found.boxes, masks_to_boxes(found.masks).long() + torch.tensor([0, 0, 1, 1]))
    assert found.scores.tolist() == sorted(found.scores.tolist(), reverse=True)
    assert 0 < found.scores.min() <= found.scores.max() <= 1
    torch.testing.assert_close(found.embeddings.norm(dim=1), torch.ones(3))
    first, second, blue = (int(found.labels[y, x]) - 1 for x, y in [(20, 20), (80, 70), (30, 70)])
    assert torch.equal(found.slots[first], found.slots[second])
    likeness = found.embeddings @ found.embeddings[first]
    assert likeness[second] > likeness[blue]


def test_a_thing_that_another_hides_in_the_middle_stays_one_object(model):
    boxes = {"red": [(15, 40, 105, 60)], "blue": [(52, 15, 68, 85)]}
    assert_boxes(model.objects(drawing(boxes), refine=False), boxes["red"] + boxes["blue"])


def test_look_alikes_on_a_tray_are_neither_one_hidden_thing_nor_its_parts(model):
    coins = [(x, y, x + 10, y + 10) for x in (26, 54, 82) for y in (28, 56)]
    tray = (14, 14, 106, 82)
    found = model.objects(drawing({"blue": [tray], "red": coins}), refine=False)
    assert_boxes(found, [tray, *coins])


def test_a_fragment_joins_the_object_that_it_lies_beside():
    figure = torch.zeros(100, 100)
    figure[20:60, 20:60] = figure[30:36, 62:68] = figure[80:86, 80:86] = 1
    found = Pieces()(torch.stack([1 - figure, figure]), {})
    assert (found.margins > 0).sum(dim=(1, 2)).tolist() == [1600 + 36, 36]


@pytest.mark.parametrize(("stands_out", "areas"), [(False, [2500]), (True, [2400, 100])])
def test_a_small_piece_inside_an_object_is_its_part_unless_it_stands_out(stands_out, areas):
    labels = torch.zeros(100, 100, dtype=torch.long)
    labels[20:70, 20:70], labels[40:50, 40:50] = 1, 2
    objectness = torch.tensor([-9.0, 0, 5.0 * stands_out])[labels]
    masks = torch.stack([labels == n for n in range(3)]).float()
    assert (Pieces()(masks, {"objectness": objectness}).margins > 0).sum(
        dim=(1, 2)
    ).tolist() == areas


@pytest.mark.parametrize("extra", ["objectness", "salience"])
def test_the_models_own_sense_of_objects_decides_what_is_background(extra):
    left = torch.zeros(100, 100)
    left[:, :30] = 1
    maps = {"objectness": 10 * left - 5, "salience": left / left.mean()}
    found = Pieces()(torch.stack([1 - left, left]), {extra: maps[extra]})
    assert found.slots.tolist() == [1]


def test_objects_can_be_picked_looped_over_and_shown(model):
    found = model.objects(drawing())
    assert repr(found) == "Objects(3 in a photo of 120×96)"
    assert torch.equal(found[-1].mask, found.masks[2])
    assert [one.box.tolist() for one in found] == found.boxes.tolist()
    picked = found[torch.tensor([False, True, True])]
    assert torch.equal(picked.masks, found.masks[1:])
    assert torch.equal(picked.embeddings, found[1:].embeddings)
    with pytest.raises(IndexError):
        found[3]
    assert Image.open(io.BytesIO(found._repr_jpeg_())).size == found.overlay().size == (120, 96)


def test_a_photo_with_no_object_gives_empty_results_of_the_right_shapes(model):
    found = model.objects(Image.new("RGB", (30, 20), "white"))
    assert (len(found), found.to_coco(), found.labels.any()) == (0, [], False)
    assert (found.masks.shape, found.boxes.shape) == ((0, 20, 30), (0, 4))
    assert (found.embeddings.shape, found.slots.shape) == ((0, 5), (0, 5))
    assert found.overlay().size == (30, 20)


def test_paths_arrays_batches_and_folders_give_the_same_objects(model):
    Path("photos").mkdir()
    drawing().save("photos/a.png")
    expected, array = model.objects(drawing()).labels, np.array(drawing())
    tensor = slotkit.read_image("photos/a.png")
    results = [*model.objects(["photos/a.png", array, tensor]), *model.objects(array[None])]
    results += [*model.objects(torch.stack([tensor] * 2)), next(model.objects("photos"))[1]]
    assert len(results) == 7
    assert all(torch.equal(found.labels, expected) for found in results)


@pytest.mark.parametrize("grouper", slotkit.available("grouper"))
def test_any_model_has_objects(grouper, small):
    parts = {"encoder": small("cnn"), "decoder": small("broadcast")}
    built = slotkit.build(small(grouper), **parts, slot_dim=16, image_size=32)
    found = built.objects(drawing(), zoom=4, refine=False)
    assert found.labels.shape == (96, 120)
    assert found.labels.max() == len(found) == len(found.slots) == len(found.embeddings)


def dots(count, side=1200):
    """Small squares on a grid, each of which covers half a pixel of the model's whole view."""
    places = np.linspace(60, side - 72, count).astype(int).tolist()
    return [(x, y, x + 12, y + 12) for x in places for y in places]


def test_zooming_finds_small_objects_within_its_limit(model, monkeypatch):
    views, see = [], Segmenter.see
    monkeypatch.setattr(Segmenter, "see", lambda self, x: views.append(len(x)) or see(self, x))
    large = (560, 420, 640, 780)
    boxes = [x for x in dots(4) if not 400 < x[0] < 700]
    photo = drawing({"red": boxes, "blue": [large]}, (1200, 1200))
    assert len(model.objects(photo, zoom=0, refine=False)) < 3
    assert sum(views) == 1
    assert_boxes(model.objects(photo, zoom=90, refine=False), [*boxes, large], pixels=5)
    for zoom in (3, 4, 10):
        views.clear()
        model.objects(photo, zoom=zoom, refine=False)
        assert zoom - 4 < sum(views) - 1 <= zoom


def test_unasked_it_zooms_only_where_objects_are_small(model, monkeypatch):
    views, see = [], Segmenter.see
    monkeypatch.setattr(Segmenter, "see", lambda self, x: views.append(len(x)) or see(self, x))
    model.objects(drawing({"red": [(300, 300, 900, 900)]}, (1200, 1200)), refine=False)
    assert sum(views) == 1
    boxes = [(x, y, x + 40, y + 40) for x, y, _, _ in dots(3)]
    assert_boxes(model.objects(drawing({"red": boxes}, (1200, 1200)), refine=False), boxes, 6)
    assert 1 < sum(views) - 1 <= 21
    views.clear()
    model.objects(drawing({"red": boxes}, (1200, 1200)).resize((640, 480)), refine=False)
    assert sum(views) == 1


def test_zooming_cuts_no_part_out_of_a_large_object(model):
    photo = drawing({"red": [(300, 300, 900, 900)], "blue": [(80, 80, 130, 130)]}, (1200, 1200))
    ImageDraw.Draw(photo).ellipse((450, 450, 490, 490), (255, 60, 0))
    found = model.objects(photo, zoom=20, refine=False)
    assert found.labels[470, 470] == found.labels[800, 800] > 0


def test_over_255_objects_keep_their_numbers(model, cli):
    boxes = [(x, y, x + 8, y + 8) for x in range(8, 280, 16) for y in range(8, 280, 16)]
    drawing({"red": boxes}, (288, 288)).save("a.png")
    command = ["a.png", "--model", "by_colour.toml", "--out", "out", "--coco", "a.json"]
    assert cli("segment", *command, "--no-refine", "model.image_size=288")[0] == 0
    assert len(COCO("a.json").anns) == read_labels("out/a.png").max() == 17 * 17


@given(seed=st.integers(0, 999), density=st.sampled_from([0.1, 0.5, 1.0]), pad=st.integers(0, 2))
def test_run_lengths_are_pycocotools(seed, density, pad):
    random = np.random.default_rng(seed)
    inside = random.random(random.integers(1, 6, 2)) < density
    borders = random.integers(0, pad + 1, (2, 2))
    whole = np.pad(inside, borders)
    expected = runs.encode(np.asfortranarray(whole, np.uint8))["counts"].decode()
    assert run_lengths(inside, tuple(borders[:, 0].tolist()), whole.shape)["counts"] == expected


def test_the_coco_file_opens_in_pycocotools_and_in_slotkit(model, cli):
    Path("photos/day").mkdir(parents=True)
    drawing().save("photos/day/é.png")
    Image.new("RGB", (30, 20), "white").save("photos/empty.png")
    Path("photos/broken.jpg").write_text("no photo")
    command = ["segment", "photos", "--model", "by_colour.toml", "--out", "out", "--coco"]
    assert cli(*command, "found.json")[0] == cli(*command, "found.json")[0] == 1
    file, found = COCO("found.json"), model.objects("photos/day/é.png")
    assert [image["file_name"] for image in file.imgs.values()] == ["day/é.png", "empty.png"]
    assert np.array_equal(list(map(file.annToMask, file.imgToAnns[1])), found.masks)
    assert [x["bbox"] for x in file.imgToAnns[1]] == [
        runs.toBbox(x["segmentation"]).tolist() for x in file.imgToAnns[1]
    ]
    assert torch.equal(read_labels("out/day/é.png"), found.labels.int())
    Path("photos/broken.jpg").unlink()
    data = {"data": "coco", "data.annotations": "found.json", "data.images": "photos"}
    assert slotkit.score_objects(model, overrides=data).scores["ap"] == pytest.approx(1)
    Path("mine.json").write_text("{}")
    assert "slotkit did not make it" in cli(*command, "mine.json")[2]


def test_ap_and_ar_are_those_of_pycocotools_own_summary(model, cli):
    root, random = Path("export"), np.random.default_rng(0)
    root.mkdir()
    images, annotations = [], []
    for image in range(1, 5):
        drawing().save(root / f"{image}.png")
        images.append({"id": image, "file_name": f"{image}.png", "height": 96, "width": 120})
        # The truth is off by a few pixels, has an object that is not drawn, and lacks one that is.
        for box in [*BOXES["red"], (100, 4, 116, 20)]:
            x0, y0, x1, y1 = (np.array(box) + random.integers(-4, 5, 4)).tolist()
            outline = {"segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]], "area": 500}
            facts = {"image_id": image, "category_id": 1, "iscrowd": int(len(annotations) == 3)}
            annotations.append({"id": len(annotations) + 1, **outline, **facts})
    content = {"info": {}, "images": images, "annotations": annotations, "categories": [{"id": 1}]}
    (root / "instances.json").write_text(json.dumps(content))
    truth = COCO(root / "instances.json")
    results = [x for n in truth.imgs for x in model.objects(root / f"{n}.png").to_coco(n)]
    theirs = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), "segm")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    printed = cli("eval", "by_colour.toml", "--objects", "--json", "--data", root, "data=coco")[1]
    ours = json.loads(printed)
    assert 0.05 < ours["scores"]["ap"] < 1
    assert list(ours["scores"].values()) == pytest.approx(theirs.stats[[0, 1, 8]])
    assert ours["intervals"]["ap"][0] <= ours["scores"]["ap"] <= ours["intervals"]["ap"][1]


def test_whole_images_keep_the_object_that_a_centre_crop_drops(model, cli):
    for folder in ("images", "masks"):
        Path("mine", folder).mkdir(parents=True)
    # The second object is white on white, so no model finds it.
    drawing({"red": [(100, 20, 140, 60)]}, (240, 80)).save("mine/images/a.png")
    labels = np.zeros((80, 240), np.uint8)
    labels[20:60, 100:140], labels[20:60, 10:50] = 1, 2
    Image.fromarray(labels).save("mine/masks/a.png")
    crop, whole = (
        slotkit.evaluate(model, "mine", whole=whole, overrides=["data=folder"], report="a.html")
        for whole in (False, True)
    )
    assert crop.scores["attention"]["mbo_i"] > 0.93
    assert whole.scores["attention"]["mbo_i"] == pytest.approx((1 + 1600 / 17600) / 2, abs=0.04)
    assert "scored on the whole image" in whole.caption
    scores = slotkit.score_objects(model, "mine", refine=False, overrides=["data=folder"]).scores
    assert scores["ap50"] == pytest.approx(51 / 101)


def test_extract_writes_each_slots_embedding(training_free, voc):
    import h5py

    slotkit.extract(training_free, voc, out="a.h5")
    image = slotkit.open_dataset(training_free, "val", {"data.root": voc}).inputs([0], [0]) / 255
    features, grouping = slotkit.load(training_free).group(image)
    masks = grouping.masks[0].reshape(6, 4, 2, 4, 2).sum(dim=(2, 4))
    tokens = features.target[0] / features.target[0].norm(dim=0)
    expected = torch.einsum("khw,ehw->ke", masks, tokens)
    with h5py.File("a.h5") as file:
        np.testing.assert_allclose(
            file["embeddings"][0], expected / expected.norm(dim=1, keepdim=True), atol=2e-3
        )


def test_probes_of_objects_read_hue_place_and_box_from_matched_slots(model, cli):
    changes = ["data=sprites", "data.scenes=120", "model.image_size=48", "model.num_slots=5"]
    probed = slotkit.probe("by_colour.toml", factors=["hue", "x", "box"], overrides=changes)
    assert probed.objects["val"] > 2 * probed.images["val"]
    for factor, probes in probed.scores.items():
        assert probes["mlp"]["val"]["mse"] < 0.5 * probes["constant"]["val"]["mse"], factor


def test_photos_with_masks_are_probed_for_class_and_box(model, voc, cli):
    for path in sorted((voc / "SegmentationObject").iterdir()):
        (voc / "SegmentationClass" / path.name).write_bytes(path.read_bytes())
    status, printed, _ = cli("probe", "by_colour.toml", "--data", voc)
    assert status == 0
    assert all(word in printed for word in ("val objects", "class ", "box "))
