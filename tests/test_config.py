from typing import TYPE_CHECKING

import numpy as np
import pytest

import slotkit
from slotkit import read_config

if TYPE_CHECKING:
    from collections.abc import Sequence


def test_naming_another_part_drops_its_options_and_keeps_the_rest():
    base, swapped = read_config("voc_dinosaur"), read_config("voc_dinosaur", ["model.grouper=psa"])
    assert "hidden_dim" not in swapped.model.grouper
    assert (swapped.train, swapped.model.decoder) == (base.train, base.model.decoder)
    assert read_config("voc_dinosaur", ["model.grouper=sa"]) == base


@pytest.mark.parametrize("naming", ["model.grouper=psa", "model.grouper.name=psa"])
def test_overrides_work_in_either_order(naming):
    overrides = ["model.grouper.iterations=5", naming]
    grouper = read_config("voc_dinosaur", overrides).model.grouper
    assert (grouper["name"], grouper["iterations"]) == ("psa", 5)
    assert read_config("voc_dinosaur", overrides[::-1]).model.grouper == grouper


@pytest.mark.parametrize("recipe", slotkit.available("recipe"))
def test_a_shown_config_reads_back_however_it_is_saved(recipe, tmp_path):
    config = read_config(recipe)
    untidy = "\ufeff\r\n" + config.to_toml().replace("\n", "  \r\n\r\n")
    (tmp_path / "mine.toml").write_bytes(untidy.encode())
    assert read_config("mine.toml") == config


def test_a_base_is_found_beside_its_file(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/common.toml").write_text('base = "voc_psa"\nseed = 3')
    (tmp_path / "lab/mine.toml").write_text('base = "common.toml"\ntrain.steps = 7')
    assert read_config("lab/mine.toml") == read_config("voc_psa", ["seed=3", "train.steps=7"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.grouper=psa_prj", "Did you mean 'psa_proj'"),
        ("model.grouper.iteration=2", "Did you mean 'iterations'"),
        ("model.groupr=sa", "Did you mean 'grouper'"),
        ("train.step=2", "Did you mean 'steps'"),
        ("trian.steps=2", "Did you mean 'train'"),
        ("steps=2", "train.steps"),
        ('eval.metrics=["mbo"]', "Did you mean 'mbo_"),
        ("eval.metrics=mbo_i", "valid array"),
        ("train.steps=2.5", "train.steps cannot be 2.5"),
        ("train.steps=true", "valid integer"),
        ('train.steps="3"', "valid integer"),
        ("train.lr=nan", "finite"),
        ("train.batch_size=0", "greater than or equal to 1"),
        ("model.grouper.iterations=0", "model.grouper.iterations cannot be 0"),
        ("model.grouper.sample=no", "valid boolean"),
        ("model.grouper.update=lstm", "'em' or 'gru'"),
        ("model.grouper.slot_dim=8", "set model.slot_dim"),
        ("model.grouper=5", "needs the name"),
        ("model.num_slots=300", "254"),
        ("model=psa", "model is a table"),
        ("train.steps", "not key=value"),
        ("model.grouper=os:system", "Unknown grouper"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(slotkit.SlotkitError, match=message):
        read_config("voc_psa", [override])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'base = "mine.toml"', "its own base"),
        (b'base = "voc_dinosuar"', "Did you mean 'voc_dinosaur'"),
        (b'base = "other.toml"', "no file"),
        (b"seed = = 1", "not valid TOML.*line 1"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
        (b"", "model.grouper needs the name"),
    ],
)
def test_broken_files_are_named(content, message, tmp_path):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(slotkit.SlotkitError, match=message):
        read_config("mine.toml")


def test_python_spellings_of_values_are_accepted():
    config = read_config("voc_psa", {"seed": np.int64(3), "train.lr": np.float32(0.5)})
    assert (config.seed, config.train.lr) == (3, 0.5)
    assert read_config("voc_psa", ["model.grouper.sample=True"]).model.grouper["sample"] is True


def test_an_option_may_name_a_type_that_only_type_checkers_import():
    @slotkit.register("after_encoder", "typed")
    class Typed(slotkit.FeatureStage):
        def __init__(self, count: int = 1, sizes: list[Sequence] | None = None):
            super().__init__()

    def stage(**options):
        changes = {"model.after_encoder": {"name": "typed", **options}}
        return read_config("voc_blocks", changes).model.after_encoder["typed"]

    assert stage(sizes=[[2, 3]])["sizes"] == [[2, 3]]
    with pytest.raises(slotkit.SlotkitError, match="count cannot be"):
        stage(count="many")
