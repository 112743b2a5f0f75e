import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from PIL import Image

import slotkit


@pytest.fixture
def config_file(tiny, tmp_path):
    del tiny["data"]["root"]
    (tmp_path / "tiny.toml").write_text(slotkit.read_config(tiny).to_toml())
    return "tiny.toml"


def test_the_demo_learns_to_split_unseen_scenes():
    result = slotkit.demo("demo")
    assert result.trained.scores["attention"]["fg_ari"] >= 0.9
    assert result.untrained.scores["attention"]["fg_ari"] < 0.6
    assert Image.open(result.picture).width > 1000


def test_demo_prints_both_scores(cli):
    status, out, _ = cli("demo", "--out", "[red]demo", "train.steps=2", "eval.images=4")
    assert status == 0
    assert "untrained" in out
    assert "[red]demo/slots.png" in out


def test_list_names_every_part_with_its_package_and_options(cli):
    rows = [line.split()[:3] for line in cli("list")[1].splitlines()]
    for kind in slotkit.registry.KINDS:
        assert all([kind, name, "slotkit"] in rows for name in slotkit.available(kind))
    groupers = cli("list", "grouper")[1]
    assert re.search(r"heads=1 +Attention heads.*\n +hidden_dim=\(unset\)", groupers)
    assert "slot_dim=" not in groupers
    assert re.search("radius=2.3 +The affinity", cli("list", "diffusion")[1])
    assert "Did you mean 'grouper'" in cli("list", "groupers")[2]


def test_show_prints_utf_8_in_an_ascii_locale():
    command = [sys.executable, "-m", "slotkit", "show", "voc_blocks", "data.train_list=Zoë"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "Zoë".encode() in printed


def test_a_command_that_imports_the_vit_exits_in_silence():
    command = [sys.executable, "-m", "slotkit", "show", "voc_dinosaur"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_show_prints_toml_with_the_defaults(cli):
    shown = tomllib.loads(cli("show", "voc_dinosaur", "model.grouper=psa_proj", "seed=4")[1])
    assert (shown["seed"], shown["model"]["grouper"]["iterations"]) == (4, 3)


def test_eval_remembers_the_data_and_prints_one_json_object(cli, config_file, voc):
    assert cli("train", config_file, "--data", voc, "--out", "run", "train.steps=2")[0] == 0
    status, out, _ = cli("eval", "run", "--json", "--void", "background")
    result = json.loads(out)
    assert (status, result["images"]) == (0, 5)
    assert result["protocol"].items() >= {"void": "background", "mask_size": 48}.items()
    assert result["scores"] == slotkit.evaluate("run", void="background").scores
    assert result["scores"].keys() == {"attention", "decoder"}
    assert "void ignore" in cli("eval", "run")[1]


def test_an_untrained_recipe_says_so(cli, config_file, voc):
    assert "0 of 6 training steps" in cli("eval", config_file, "--data", voc)[2]


def test_training_on_an_untidy_folder_does_the_rest_and_names_the_broken_photo(
    cli, config_file, voc
):
    photos = voc / "JPEGImages"
    for name in (".DS_Store", "._a.jpg", "notes.txt"):
        (photos / name).write_text("x")
    (photos / "cut.jpg").write_bytes((photos / "val_0.jpg").read_bytes()[:900])
    status, _, err = cli("train", config_file, "data=folder", "--data", photos, "--out", "run")
    assert status == 1
    assert "cut.jpg" in err
    assert "._a.jpg" not in err
    assert json.loads(Path("run/run.json").read_text())["images"] == 15
    assert "no masks" in cli("eval", "run")[2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train voc_psa_quik --out run", "Did you mean 'voc_psa_quick'"),
        ("train voc_psa_quick --out run", "give --data DIR"),
        ("train voc_psa_quick --out run --data nowhere", "no folder at"),
        ("train voc_psa_quick --out run --data .", "is not Pascal VOC"),
        ("train voc_blocks --out run --data download train.steps=1", "nothing to train"),
        ("train sprites_demo --out run --data download", "takes no --data"),
        ("train sprites_demo --out file.txt", "file.txt"),
        ("eval download", "is not a run"),
        ("eval runs/none", "no file, run or recipe"),
        ("eval voc_blocks --data download --split vall", "Did you mean 'val'"),
        ("eval voc_blocks --data download --split trainaug", "have no masks to score against"),
        ("segment nowhere.jpg --out out", "no photo or folder at nowhere.jpg"),
        ("segment download/VOCdevkit/VOC2012/ImageSets --out out", "no photo in"),
        ("segment download --out out --model voc_psa", "no trained weights"),
        ("segment download --out out --model voc_blocks --slots 0", "slots cannot be 0"),
        ("segment download --out file.txt --model voc_blocks", "file.txt"),
        ("show voc_psa model.grouper=[red]x", "[red]x"),
    ],
)
def test_a_mistake_gets_a_short_message(cli, voc, command, message):
    Path("file.txt").touch()
    status, out, err = cli(*command.split())
    assert (status, out) == (1, "")
    assert message in err
    assert len(err.splitlines()) == 1
