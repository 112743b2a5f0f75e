"""The HTML page and each image's scores."""

import csv
import html
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import slotkit

NAMES = ["<img src=x onerror=alert(1)>", "=1+1", "a&amp;b", "50%_é", "{{ 7 * 7 }}"]


@pytest.fixture
def named(voc):
    for folder, source, suffix in (
        ("images", "JPEGImages", "jpg"),
        ("masks", "SegmentationObject", "png"),
    ):
        Path("mine", folder).mkdir(parents=True)
        for number, name in enumerate(NAMES):
            shutil.copy(voc / source / f"val_{number}.{suffix}", f"mine/{folder}/{name}.{suffix}")
    return "mine"


def titles(page):
    return [
        html.unescape(title)
        for title in re.findall("<h3>([^<]*)</h3>", Path(page).read_text("utf-8"))
    ]


def test_the_page_stands_alone_with_the_worst_first_and_names_stay_text(named, cli):
    flags = ("--data", named, "data=folder", "--report", "page.html", "--csv", "scores.csv")
    assert cli("eval", "voc_blocks", *flags)[0] == 0
    report = slotkit.evaluate("voc_blocks", named, overrides=["data=folder"])
    scores, page = report.per_image["attention"]["mbo_i"], Path("page.html").read_text("utf-8")
    assert titles("page.html") == [report.ids[row] for row in np.argsort(scores, kind="stable")]
    assert re.findall(r'<img src="([^,]*)', page) == ["data:image/jpeg;base64"] * 15
    assert page.count("<img") == 15
    assert f"{scores.mean():.3f} [" in page

    lines = list(csv.DictReader(Path("scores.csv").read_text("utf-8").splitlines()))
    assert [line["image"] for line in lines] == [name.replace("=1", "'=1") for name in report.ids]
    assert [float(line["attention.mbo_i"]) for line in lines] == scores.tolist()
    assert "void ignore" in lines[0]["protocol"]


def test_the_worst_of_an_error_is_its_greatest(shrink):
    changes = shrink("pentomino_fgseg_quick")
    report = slotkit.evaluate("pentomino_fgseg_quick", report="page.html", overrides=changes)
    assert titles("page.html")[0] == report.ids[next(iter(report.columns.values())).argmax()]


def test_point_clouds_and_other_codes_masks_get_a_page_too(shrink, voc):
    slotkit.evaluate("points_psa_quick", report="a.html", overrides=shrink("points_psa_quick"))
    slotkit.score(voc / "SegmentationClass", voc, report="b.html")
    assert (len(titles("a.html")), len(titles("b.html"))) == (4, 5)


@pytest.mark.parametrize("option", ["report", "csv"])
def test_only_an_earlier_report_is_replaced(voc, option):
    path = Path(f"out.{option.replace('report', 'html')}")
    for _ in range(2):
        slotkit.evaluate("voc_blocks", voc, **{option: path})
    path.write_text("image,score\n")
    with pytest.raises(slotkit.SlotkitError, match="did not make it"):
        slotkit.evaluate("voc_blocks", voc, **{option: path})
    with pytest.raises(slotkit.SlotkitError, match="not a folder"):
        slotkit.evaluate("voc_blocks", voc, **{option: path / path})
