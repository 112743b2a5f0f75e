import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import slotkit
from helpers import snapshot
from photos import PHOTO_KINDS, save_sideways
from slotkit.images import read_labels
from slotkit_encoders.pixels import Pixels


@pytest.fixture(params=["command line", "python"])
def segment(request, cli, by_colour):
    """Writes results through either interface, and gives the complaints."""

    def by_command(*photos, out="out", model=by_colour):
        status, _, err = cli("segment", *photos, "--out", out, "--model", model)
        complaints = [line for line in err.splitlines() if line.startswith("error")]
        assert (status != 0) == bool(complaints)
        return complaints

    def by_python(*photos, out="out", model=by_colour):
        with warnings.catch_warnings(record=True, action="ignore") as warned:
            warnings.simplefilter("always", slotkit.SlotkitWarning)
            result = slotkit.load(model).segment(list(photos), out=out)
        assert [str(warning.message) for warning in warned] == list(result.unreadable.values())
        return list(result.unreadable.values())

    return by_python if request.param == "python" else by_command


def save_halves(path, size=(30, 20)):
    """Black on the left and white on the right."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    photo = Image.new("RGB", size)
    photo.paste("white", (size[0] // 2, 0, *size))
    photo.save(path)


def assert_halves(labels, shape, across=True):
    assert labels.shape == shape
    first, second = (labels if across else labels.T).tensor_split(2, dim=1)
    assert first[0, 0] != second[-1, -1]
    assert (first == first[0, 0]).float().mean() > 0.94 < (second == second[-1, -1]).float().mean()


def names_in(folder):
    return {path.relative_to(folder).as_posix() for path in snapshot(Path(folder))}


def test_every_kind_of_photo_gets_the_labels_of_its_clean_copy(segment, training_free):
    Path("photos").mkdir()
    for name, (photo, _) in PHOTO_KINDS.items():
        photo.save(f"photos/{name}")
    assert segment("photos", model=training_free) == []
    model = slotkit.load(training_free)
    for name in PHOTO_KINDS:
        written = Path("out", name if "sixteen" in name else Path(name).stem)
        labels = read_labels(f"{written}.png")
        assert labels.shape == Image.open(f"{written}.overlay.jpg").size[::-1] == (20, 30)
        assert torch.equal(labels, model.segment(slotkit.read_image(f"photos/{name}")).int())


def test_a_sixteen_bit_photo_keeps_its_contrast(segment):
    Image.fromarray(np.array([[300, 60000]], np.uint16).repeat(20, 0).repeat(15, 1)).save("a.png")
    segment("a.png")
    assert_halves(read_labels("out/a.png"), (20, 30))


def test_a_sideways_jpeg_gets_upright_labels(segment, by_colour):
    save_sideways("a.jpg")
    segment("a.jpg")
    assert Image.open("out/a.png").mode == "P"
    for labels in (read_labels("out/a.png"), slotkit.load(by_colour).segment(Image.open("a.jpg"))):
        assert_halves(labels, (40, 20), across=False)


@pytest.mark.parametrize("size", [(20, 20), (6000, 300), (8000, 6000)])
def test_an_icon_a_panorama_and_a_huge_photo_are_covered_whole(segment, size):
    save_halves("a.jpg", size)
    segment("a.jpg")
    assert_halves(torch.from_numpy(np.array(Image.open("out/a.png"))), size[::-1])


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (70_000, 2), (333, 517)])
def test_dino_takes_any_shape(training_free, size):
    assert slotkit.load(training_free).segment(Image.new("RGB", size)).shape == size[::-1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_a_huge_photo_with_many_slots_takes_bounded_memory(by_colour):
    save_halves("a.jpg", (8000, 6000))
    script = (
        "import resource, slotkit; model = slotkit.load('by_colour.toml');"
        "peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss; before = peak();"
        "model.segment('a.jpg', out='out', num_slots=50); print(peak() - before)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 700_000  # kilobytes


def test_an_untidy_folder_is_done_but_for_the_named_photos(segment):
    for name in ("a.jpg", "deeper/z.jpg"):
        save_halves(f"photos/{name}", (300, 200))
    for name in (".DS_Store", "._a.jpg", "notes.txt"):
        Path("photos", name).write_text("x")
    Path("photos/cut.jpg").write_bytes(Path("photos/a.jpg").read_bytes()[:900])
    Image.new("1", (13_000, 13_000)).save("photos/huge.png")
    cut, huge = segment("photos")
    assert "cut.jpg" in cut
    assert "huge.png: it has over 160,000,000 pixels" in huge
    assert names_in("out") == {"a.png", "a.overlay.jpg", "deeper/z.png", "deeper/z.overlay.jpg"}


def test_photos_of_one_name_keep_their_own_results(segment):
    widths = {"x/a.jpg": 30, "x/a.png": 32, "y/a.jpg": 34, "x/a.jpg.webp": 36, "x/A.jpg": 38}
    for name, width in widths.items():
        save_halves(name, (width, 20))
    segment(*widths)
    for ending in ("*.png", "*.overlay.jpg"):
        assert sorted(Image.open(p).width for p in Path("out").rglob(ending)) == [*widths.values()]


def test_a_later_command_spares_an_earlier_result_and_a_strangers_file(segment):
    for name, width in {"x/a.jpg": 30, "y/a.jpg": 32, "x/b.jpg": 34, "out/b.png": 36}.items():
        save_halves(name, (width, 20))
    segment("x/a.jpg")
    before = snapshot(Path("out"))
    Path("y/a.jpg").replace("x/a.jpg")
    segment("x/a.jpg")
    segment("x/b.jpg")
    assert snapshot(Path("out")).items() > before.items()
    assert [Image.open(f"out/{name}.jpg.png").width for name in "ab"] == [32, 34]


def test_photos_that_differ_only_at_their_end_keep_their_own_results(segment):
    for last in (0, 255):
        photo = Image.new("RGB", (300, 300))
        photo.paste((last, 0, 0), (0, 290, 300, 300))
        photo.save("scan.ppm")
        segment("scan.ppm")
    assert {path.name for path in Path("out").glob("*.png")} == {"scan.png", "scan.ppm.png"}


def test_writing_into_the_input_folder_spares_the_photos_and_can_be_repeated(segment):
    for name in ("a.png", "b.jpg", "c.jpg", "c.overlay.jpg"):
        save_halves(f"photos/{name}")
    originals = snapshot(Path("photos"))
    segment("photos", out="photos")
    once = snapshot(Path("photos"))
    assert once.items() > originals.items()
    assert len(once) == 3 * len(originals)
    segment("photos", out="photos")
    assert snapshot(Path("photos")) == once


def test_every_form_of_a_photo_gives_the_same_labels(training_free, voc):
    model, path = slotkit.load(training_free), voc / "JPEGImages" / "val_0.jpg"
    expected, floats = model.segment(path), slotkit.read_image(path)
    assert (expected.dtype, expected.shape) == (torch.uint8, (48, 72))
    forms = [str(path), Image.open(path), floats, (255 * floats).round().byte()]
    forms.append(np.asarray(Image.open(path)))
    assert all(torch.equal(model.segment(form), expected) for form in forms)
    others = model.segment([floats.mT, path])[1], model.segment(floats.expand(2, -1, -1, -1))[1]
    for labels in (*others, dict(model.segment(path.parent))[path]):
        assert (labels == expected).float().mean() > 0.99


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        (torch.rand(20, 30, 3), "must be 3 H W"),
        (255 * torch.rand(3, 20, 30), r"must lie in \[0, 1\]"),
        (torch.zeros(3, 20, 30, dtype=torch.long), "bytes or floats"),
        (np.zeros((3, 20, 30), np.uint8), "must be H W 3"),
        ("missing.jpg", "missing.jpg: No such file"),
        (5, "not int"),
    ],
)
def test_what_is_no_photo_is_refused(by_colour, photo, message):
    with pytest.raises(slotkit.SlotkitError, match=message):
        slotkit.load(by_colour).segment(photo)


def test_the_flags_set_the_slots_and_the_refinement(cli, by_colour, voc):
    photo, model = voc / "JPEGImages" / "val_0.jpg", slotkit.load(by_colour)
    for flags in (["--slots", 5, "--no-refine"], ["--no-refine", "model.num_slots=5"]):
        assert cli("segment", photo, "--out", "out", "--model", by_colour, *flags)[0] == 0
        labels = read_labels("out/val_0.png").byte()
        assert labels.unique().tolist() == [0, 1, 2, 3, 4]
        assert torch.equal(labels, model.segment(photo, num_slots=5, refine=False))
    assert not torch.equal(labels, model.segment(photo, num_slots=5))


def test_an_encoder_that_names_no_size_step_gets_its_own_square(by_colour):
    @slotkit.register("encoder", "square")
    class Square(Pixels):
        size_step = None

        def forward(self, images):
            assert images.shape[2:] == (32, 32)
            return super().forward(images)

    save_halves("a.png", (90, 20))
    assert_halves(slotkit.load(by_colour, ["model.encoder=square"]).segment("a.png"), (20, 90))


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_one_changed_line_trains_on_a_folder_and_the_run_segments_it(cli, shrink, voc):
    Path("mine.toml").write_text('base = "voc_psa_guided"\ndata = "folder"\n')
    photos = voc / "JPEGImages"
    for _ in range(2):  # the run's own pictures are not taken for photos when it resumes
        slotkit.train("mine.toml", photos, out=photos / "run", overrides=shrink("voc_psa_guided"))
    assert cli("segment", photos, "--out", "out", "--model", photos / "run")[0] == 0
    assert len(names_in("out")) == 2 * 15


def test_photos_with_the_longest_names_keep_their_own_results(segment):
    for name in (
        "é" * 123 + "_1.jpg",
        "é" * 123 + "_2.jpg",
        "x" * 251 + ".png",
        "x" * 251 + ".jpg",
    ):
        save_halves(f"photos/{name}")
    for _ in range(2):
        assert segment("photos") == []
        assert len(names_in("out")) == 8


def test_a_result_that_cannot_be_written_stops_no_other(segment):
    for name in ("photos/blocked/a.jpg", "photos/z.jpg"):
        save_halves(name)
    Path("out").mkdir()
    Path("out/blocked").write_text("A file where a folder is needed.")
    (complaint,) = segment("photos")
    assert "a.jpg are not written" in complaint
    assert names_in("out") == {"blocked", "z.png", "z.overlay.jpg"}
