"""For a paper: named and marked tables, published rows, figures, and a third protocol."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import archives
import slotkit
from slotkit.metrics import Overlaps

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")


def study_of(**means):
    rows = [
        slotkit.Row(name=name, runs=[name], values={"attention.mbo_i": [x], "attention.p_mse": [x]})
        for name, x in means.items()
    ]
    protocol = {"void": "ignore", "mask_size": 8, "refine": False}
    facts = {"images": 1, "data": "voc", "split": "val", "precision": "float32", "unreadable": {}}
    return slotkit.Study(rows=rows, protocol=protocol, **facts)


def test_the_best_value_is_bold_and_for_an_error_that_is_the_least():
    study = study_of(a=0.25, b=0.5)
    assert "| a | 1 | 0.250 | **0.250** |\n| b | 1 | **0.500** | 0.500 |" in study.to_markdown()
    assert r"b & 1 & \textbf{0.500} & 0.500" in study.to_latex()
    assert "**" not in study_of(a=0.25, b=0.2501).to_markdown()


@pytest.mark.parametrize(
    "text",
    [
        "name,mbo_i,attention.miou\nSPOT & co,0.486,\n",
        "\ufeffName;MBO_I;miou;\r\n SPOT & co ;0,486;-;\r\n;;;\r\n",
        '"name"\t"mbo_i"\n"SPOT & co"\t48.6%',
    ],
)
def test_rows_are_renamed_and_published_ones_added(text, voc, cli):
    Path("theirs.csv").write_bytes(text.encode())
    flags = ["--name", "voc_blocks=Blocks", "--published", "theirs.csv", "--format", "latex"]
    _, table, _ = cli("compare", "voc_blocks", "--data", voc, *flags)
    assert "Blocks & 1 & " in table
    assert r"SPOT \& co & published & \textbf{0.486} &  &" in table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,mbo_i\nSPOT,48.6", "Write 48.6%"),
        ("name,mbo\nSPOT,0.4", "Did you mean"),
        ("name,mbo_i\nSPOT,high", "where a number belongs"),
        ("name,mbo_i\nSPOT,0,486", "does not fit"),
        ("SPOT,0.4", "distinct headings"),
    ],
)
def test_published_scores_that_would_mislead_are_refused(text, message, voc):
    Path("theirs.csv").write_text(text)
    with pytest.raises(slotkit.SlotkitError, match=message):
        slotkit.compare("voc_blocks", voc, published="theirs.csv")


def test_keys_vary_together_and_curves_are_drawn_as_vectors(shrink):
    grid = {"model.grouper": ["sa", "psa"], "train.lr": [0.1, 0.2], "seed": [0, 1]}
    settings = {"out": "runs", "overrides": shrink("sprites_demo")}
    swept = slotkit.sweep(
        "sprites_demo", grid, together=[("model.grouper", "train.lr")], **settings
    )
    names = [f"grouper={x},seed={n}" for x in ("sa,lr=0.1", "psa,lr=0.2") for n in (0, 1)]
    assert [run.name for run in swept.runs] == names
    for name, start in [("a.pdf", b"%PDF"), ("a.pdf", b"%PDF"), ("a.svg", b"<?xml")]:
        study = slotkit.compare(swept.runs[:2], curves=name, names={swept.runs[1]: "$Ours"})
        assert Path(name).read_bytes().startswith(start)
    assert study.rows[0].name == "$Ours"

    Path("mine.pdf").write_text("%PDF of my own")
    with pytest.raises(slotkit.SlotkitError, match="did not make it"):
        slotkit.compare(swept.runs, curves="mine.pdf")
    with pytest.raises(slotkit.SlotkitError, match="as many values"):
        slotkit.sweep(
            "sprites_demo", grid | {"seed": [0]}, together=[("seed", "train.lr")], out="b"
        )


def test_the_figure_has_a_row_for_each_image_and_a_column_for_each_run(voc, by_colour, cli):
    runs = ["voc_blocks", by_colour, "--data", voc]
    assert cli("figure", *runs, "--image", "val_3", "--image", "val_1", "--out", "a.png")[0] == 0
    width, height = Image.open("a.png").size
    assert (width // 300, height // 300) == (4, 2)
    assert "no image 'val_9'" in cli("figure", *runs, "--image", "val_9", "--out", "a.svg")[2]


@pytest.mark.parametrize("seed", range(3))
def test_under_the_benchs_protocol_the_background_is_a_target_and_void_is_in_no_target(seed):
    random = np.random.default_rng(seed)
    truth = random.choice([0, 0, 1, 2, 255], (12, 12))
    pred = np.where(random.random((12, 12)) < 0.7, truth % 4, random.integers(4, size=(12, 12)))
    ious = [
        [
            ((truth == one) & (pred == n)).sum() / ((truth == one) | (pred == n)).sum()
            for n in range(4)
        ]
        for one in range(3)
    ]
    table, known, objects = (
        Overlaps.count(pred, truth, "bench"),
        truth < 255,
        np.isin(truth, [1, 2]),
    )
    assert table.mbo() == pytest.approx(np.max(ious, axis=1).mean())
    assert table.ari() == pytest.approx(adjusted_rand_score(truth[known], pred[known]))
    assert table.fg_ari() == pytest.approx(adjusted_rand_score(truth[objects], pred[objects]))


def test_the_benchs_protocol_has_masks_of_256_and_is_refused_on_coco(voc):
    caption = slotkit.evaluate("voc_blocks", voc, void="bench").caption
    assert "object-centric-bench's protocol, masks of 256 px" in caption
    coco = archives.write_coco(Path("coco"), voc)
    with pytest.raises(slotkit.SlotkitError, match="not those of object-centric-bench"):
        slotkit.evaluate("voc_blocks", coco, void="bench", overrides=["data=coco"])
