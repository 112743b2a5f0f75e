import subprocess
import sys
from importlib.metadata import entry_points

import pytest

import slotkit
from slotkit.registry import discover, installed

HOOK = "import slotkit\n@slotkit.hookimpl\ndef slotkit_register(registry):\n    "


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a one-module package on the path, with an entry point, as pip would."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        metadata = tmp_path / f"{name}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[slotkit]\n{name} = {name}\n")
        monkeypatch.delitem(sys.modules, name, raising=False)
        return discover(entry_points(group="slotkit"))

    return write


@pytest.mark.parametrize(
    "source",
    [
        "raise RuntimeError('no licence server')",
        HOOK + "registry.add('grouper', 'half', object); 1 / 0",
        HOOK + "registry.add('groupers', 'half', object)",
        HOOK.replace("slotkit_register", "slotkit_registr") + "pass",
        HOOK.replace("@slotkit.hookimpl\n", "") + "pass",
    ],
)
def test_a_broken_plug_in_is_named_and_the_others_work(install, source):
    registry = install("faulty", source)
    assert registry.find("grouper", "psa").package == "slotkit"
    with pytest.raises(slotkit.SlotkitError, match="plug-in faulty of faulty is broken"):
        registry.find("grouper", "half")


def test_a_clash_names_both_packages(install):
    registry = install("rival", HOOK + "registry.add('grouper', 'psa', object)")
    with pytest.raises(slotkit.SlotkitError, match="claimed by rival and slotkit"):
        registry.find("grouper", "psa")
    assert len(registry.problems()) == 1
    assert registry.find("grouper", "sa").package == "slotkit"


def test_a_target_that_cannot_be_imported_names_its_package(install):
    registry = install("lazy", HOOK + "registry.add('grouper', 'late', 'absent_module:Late')")
    with pytest.raises(slotkit.SlotkitError, match="of lazy cannot be imported"):
        registry.find("grouper", "late").load()


def test_registering_again_replaces_but_never_over_a_package():
    slotkit.register("grouper", "mine")(int)
    slotkit.register("grouper", "mine")(float)
    assert installed().find("grouper", "mine").load() is float
    with pytest.raises(slotkit.SlotkitError, match="belongs to slotkit"):
        slotkit.register("grouper", "psa")(int)


def test_a_strangers_own_defaults_and_annotations_are_left_alone():
    @slotkit.register("prior", "odd")
    class Odd(slotkit.Prior):
        def __init__(self, slot_dim, limit=float("inf"), make=list, widths: tuple[int, ...] = (1,)):
            super().__init__()
            self.given = (slot_dim, limit, make, widths)

        def forward(self, features, num_slots): ...

    slotkit.build("sa", encoder="pixels", prior={"name": "odd", "widths": [2, 3]}).save("run")
    assert slotkit.load("run").prior.given == (5, float("inf"), list, (2, 3))


@pytest.mark.parametrize("arguments", [["list"], ["--help"], ["train", "--help"]])
def test_listing_and_help_import_no_torch(arguments):
    script = (
        f"import sys, slotkit.cli; slotkit.cli.main({arguments}); print('torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.splitlines()[-1] == "False"


def test_every_public_name_resolves():
    assert all(getattr(slotkit, name) is not None for name in slotkit.__all__)


def test_a_data_set_may_have_an_option_named_items():
    @slotkit.register("dataset", "counted")
    class Counted(slotkit.Dataset):
        def __init__(self, *, items: int = 1):
            self.ids = list(map(str, range(items)))

        def inputs(self, indices, views): ...

    assert len(slotkit.open_dataset("voc_blocks", overrides=["data=counted", "data.items=3"])) == 3
