"""The docs' examples run, so do their commands, and the wheel stands alone."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import attrs
import pytest

import slotkit
from reader import Reader
from slotkit.config.schema import EvalConfig, ModelConfig, TrainConfig

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
FILES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# parts.md is generated from the registry, so it would name every part whatever the others say.
PAGES = "\n".join(path.read_text("utf-8") for path in FILES if path.name != "parts.md")
BLOCK = re.compile(r"^```(sh|python)[^\n]*\n(.*?)^```", re.M | re.S)
pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")


@pytest.mark.parametrize("script", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_each_example_is_in_the_docs_and_runs(script, shrink, voc, monkeypatch, capsys):
    def small(recipe):
        return [f"{key}={value}" for key, value in shrink(recipe).items()]

    arguments, printed = {
        "build_a_model.py": ([], "[4, 6, 32, 32]"),
        "every_kind_of_part.py": ([], "'segments': "),
        "own_loop.py": ([], "[2, 4, 7, 7]"),
        "grouper_in_a_script.py": ([], "one_look"),
        "pentomino_study.py": (["train.steps=1", "eval.images=4"], "six_shapes test"),
        "point_clouds.py": (["train.steps=2", "data.clouds=40"], "untrained smcc"),
        "sprites_study.py": (
            ["train.steps=1", "model.image_size=16", "data.scenes=40", "eval.mask_size=16"],
            "PSA in SLATE {",
        ),
        "score_your_masks.py": ([], "1.0\n0.666"),
        "segment_a_photo.py": ([voc / "JPEGImages/val_0.jpg"], "48, 72"),
        "train_and_score.py": ([voc, *small("voc_psa_lite")], "'void': 'ignore'"),
    }[script]
    if script == "segment_a_photo.py":
        Reader(shrink, voc, None, monkeypatch)  # which shrinks the default model
    monkeypatch.setattr("slotkit.analysis.identifiability._CONTRAST_IMAGES", 1)
    monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / script))
    assert printed in capsys.readouterr().out
    assert f'\n--8<-- "examples/{script}"\n' in PAGES


def test_the_example_configs_change_one_thing_each():
    for name, base, change in (
        ("my_photos.toml", "voc_psa_guided", "data=folder"),
        ("psa_in_dinosaur.toml", "voc_dinosaur", "model.grouper=psa_proj"),
    ):
        assert slotkit.read_config(EXAMPLES / name) == slotkit.read_config(base, [change])


@pytest.mark.parametrize(
    "page", [p for p in FILES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.stem
)
def test_each_pages_commands_and_code_run_in_order(page, shrink, voc, cli, monkeypatch):
    reader = Reader(shrink, voc, cli, monkeypatch)
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "sh":
            for line in code.splitlines():
                reader.run(shlex.split(line, comments=True))
        elif not code.startswith("--8<--"):  # those are examples, which run above
            exec(code, {})


def test_the_docs_name_every_config_key_and_part():
    keys = [
        name for cls in (ModelConfig, TrainConfig, EvalConfig) for name in attrs.fields_dict(cls)
    ]
    page = (ROOT / "docs/configuration.md").read_text("utf-8")
    assert [key for key in keys if f"`{key}`" not in page] == []
    names = [name for kind in slotkit.registry.KINDS for name in slotkit.available(kind)]
    assert [name for name in names if not re.search(rf"[` ]{name}[` ]", PAGES)] == []


def test_the_page_of_parts_is_current():
    script = runpy.run_path(str(ROOT / "docs/write_parts.py"))
    written, expected = script["PAGE"].read_text("utf-8"), script["page"]()
    assert "| `variance_floor` | `0.1` |" in expected
    assert written == expected, "docs/parts.md is out of date. Run: python docs/write_parts.py"


def test_the_wheel_and_the_example_plug_in_work_outside_the_checkout(tmp_path):
    for project in (ROOT, EXAMPLES / "slotkit_softmax"):
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
        subprocess.run(build, cwd=project, check=True)
    for wheel in tmp_path.glob("*.whl"):
        zipfile.ZipFile(wheel).extractall("site")
    assert len(list(Path("site/slotkit_encoders/shipped_means").iterdir())) == 3
    assert len(list(Path("site/slotkit_encoders/shipped_projections").iterdir())) == 3
    assert len(list(Path("site/slotkit_distillation/shipped_run").iterdir())) == 4
    script = """
import slotkit, slotkit.cli, slotkit_psa
slotkit.testing.check_grouper("softmax")
slotkit.cli.main(["list"])
slotkit.cli.main("demo --out first model.grouper=softmax train.steps=2 eval.images=4".split())
__import__("os").rename("first", "moved")
import numpy
frames = numpy.zeros((2, 40, 40, 3), "uint8")
assert len(list(slotkit.load("moved").track(frames))) == 2
print(slotkit.evaluate("moved").ids, slotkit.__file__, slotkit_psa.__file__)
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert re.search(r"grouper +softmax +slotkit-softmax", printed)
    assert printed.count(str(tmp_path / "site")) == 2
