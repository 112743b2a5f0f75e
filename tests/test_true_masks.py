"""True masks as people save them, and what their values are taken to mean."""

import io
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter

import slotkit
from slotkit.crops import crop_labels
from slotkit.images import read_labels
from slotkit.pictures import truth_overlay
from slotkit_datasets.folder import Folder

SIDE = 64


def shapes(*values, scale=1, mode="L"):
    """A disc, a bar and a square."""
    image = Image.new(mode, (SIDE * scale,) * 2)
    pen = ImageDraw.Draw(image)
    boxes = np.array([(5, 6, 33, 30), (11, 41, 55, 52), (43, 9, 57, 23)]) * scale
    boxes[:, 2:] += scale - 1
    for draw, box, value in zip(
        (pen.ellipse, pen.rectangle, pen.rectangle), boxes, values, strict=False
    ):
        draw(box.tolist(), value)
    return image


def painted(image, *strokes):
    pixels = np.array(image)
    for where, value in strokes:
        pixels[where] = value
    return Image.fromarray(pixels)


def jpeg(image, quality=75):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def folder(*masks, suffix=".png", **options):
    shutil.rmtree("set", ignore_errors=True)
    Path("set/images").mkdir(parents=True)
    Path("set/masks").mkdir()
    for number, mask in enumerate(masks):
        Image.new("RGB", (SIDE, SIDE), "teal").save(f"set/images/{number}.jpg")
        path = Path(f"set/masks/{number}{suffix}")
        path.write_bytes(mask) if isinstance(mask, bytes) else mask.save(path)
    return Folder(image_size=8, root=Path("set"), **options)


def truth(*masks, **options):
    return folder(*masks, **options).truth(range(len(masks)), SIDE).instances.numpy()


def assert_same_objects(found, expected):
    expected = np.asarray(expected)
    assert ((found == 0) == (expected == 0)).all()
    assert ((found == 255) == (expected == 255)).all()
    pairs = {*zip(found.ravel().tolist(), expected.ravel().tolist(), strict=True)}
    assert len(pairs) == len(np.unique(found)) == len(np.unique(expected))


WHITE = shapes(255, 255)
SMOOTH = shapes(255, 255, scale=4).resize((SIDE, SIDE), Image.Resampling.LANCZOS)
SOFT = {
    "a grey pixel at the edge": painted(WHITE, (np.s_[41, 20], 128)),
    "a nearly black pixel far away": painted(WHITE, (np.s_[1, 60], 1)),
    "a nearly white pixel inside": painted(WHITE, (np.s_[45, 20], 254)),
    "a grey line along the edge": painted(WHITE, (np.s_[40, 11:56], 100)),
    "anti-aliased": SMOOTH,
    "anti-aliased RGB": SMOOTH.convert("RGB"),
    "anti-aliased palette": SMOOTH.convert("RGB").quantize(16),
    "anti-aliased 16 bits": Image.fromarray(np.asarray(SMOOTH).astype(np.uint16) * 257),
    "anti-aliased alpha": Image.merge("LA", [Image.new("L", WHITE.size), SMOOTH]),
    **{f"blurred by {r}": WHITE.filter(ImageFilter.GaussianBlur(r)) for r in (0.5, 1, 2, 3)},
    **{
        f"with a line, blurred by {r}": painted(WHITE, (np.s_[59, 20:40], 255)).filter(
            ImageFilter.GaussianBlur(r)
        )
        for r in (1, 2)
    },
    **{f"JPEG at {quality}": jpeg(WHITE, quality) for quality in (20, 50, 75, 95, 100)},
    "RGB JPEG": jpeg(WHITE.convert("RGB")),
    **{f"once a JPEG at {q}": Image.open(io.BytesIO(jpeg(WHITE, q))).copy() for q in (75, 90, 98)},
}


@pytest.mark.parametrize("kind", SOFT)
def test_black_and_white_masks_with_some_grey_are_one_object(kind, capsys):
    for masks in ([SOFT[kind]], [WHITE, SOFT[kind], WHITE]):
        for found in truth(*masks):
            assert set(np.unique(found)) == {0, 1}
            white = np.asarray(WHITE) > 0
            assert (found & white).sum() / (found | white).sum() > 0.92
        assert capsys.readouterr().err.count("data.mask_values") == 1


def test_a_perfect_answer_to_jpeg_truth_scores_one():
    folder(jpeg(WHITE), suffix=".jpg")
    Path("answers").mkdir()
    shapes(1, 1).save("answers/0.png")
    assert slotkit.score("answers", "set", overrides=["data=folder"]).scores["masks"]["mbo_i"] == 1


DOT = np.s_[2:4, 58:60]


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (shapes(1, 2, 255), shapes(1, 2, 255)),
        (shapes(15, 255), shapes(1, 255)),
        (shapes(1, 2, 255).convert("RGB"), shapes(1, 2, 255)),
        (shapes(1, 2, 255).convert("I;16"), shapes(1, 2, 255)),
        (shapes(85, 170, 255), shapes(1, 2, 3)),
        (shapes(128, 255), shapes(1, 2)),
        (shapes(100, 200), shapes(1, 2)),
        (painted(WHITE, (DOT, 1)), painted(WHITE, (DOT, 1))),
        (painted(WHITE, (DOT, 128)), painted(shapes(1, 1), (DOT, 2))),
        (painted(WHITE, (np.s_[60, 5:50], 7)), painted(WHITE, (np.s_[60, 5:50], 7))),
        (painted(shapes(1, 255), (np.s_[0, 0], 2)), painted(shapes(1, 255), (np.s_[0, 0], 2))),
        (shapes("red", "blue", "white", mode="RGB"), shapes(1, 2, 3)),
        (shapes((0, 0, 1), (128, 0, 0), (224, 224, 192), mode="RGB"), shapes(1, 2, 255)),
        (shapes("red", "lime", mode="RGBA"), shapes(1, 2)),
        (shapes("red", "lime", (224, 224, 192), mode="RGB").quantize(4), shapes(1, 2, 255)),
    ],
)
def test_real_labels_are_not_taken_for_soft_edges(mask, expected):
    assert_same_objects(truth(mask)[0], expected)


@pytest.mark.parametrize(
    "mask",
    [
        jpeg(shapes(128, 255)),
        jpeg(shapes(85, 170, 255), 50),
        jpeg(shapes(1, 2, 3)),
        jpeg(shapes("red", "lime", mode="RGB")),
        shapes(128, 255, scale=4).resize((SIDE, SIDE)),
        shapes(1, 2, 255, scale=4).resize((SIDE, SIDE), Image.Resampling.BILINEAR),
        shapes("red", "lime", scale=4, mode="RGB").resize((SIDE, SIDE)),
    ],
    ids=range(7),
)
def test_blurred_masks_of_several_labels_are_refused_with_a_remedy(mask):
    with pytest.raises(slotkit.SlotkitError, match=r"0\.png.*data\.mask_values=binary"):
        truth(mask)
    assert set(np.unique(truth(mask, mask_values="binary"))) == {0, 1}


def test_an_option_says_what_255_means(capsys):
    assert_same_objects(truth(shapes(1, 255))[0], shapes(1, 255))
    assert "Taking 255 in the masks for void" in capsys.readouterr().err
    assert_same_objects(truth(shapes(1, 255), mask_values="objects")[0], shapes(1, 2))
    assert_same_objects(truth(shapes(128, 255), mask_values="labels")[0], shapes(1, 255))
    assert "mask_values" not in capsys.readouterr().err


def test_one_odd_mask_does_not_void_the_black_and_white_ones():
    found = truth(WHITE, shapes(77, 255), WHITE)
    assert_same_objects(found[0], shapes(1, 1))
    assert_same_objects(found[1], shapes(1, 2))


@pytest.mark.parametrize(
    ("suffix", "dtype", "start"),
    [
        (".png", "uint16", 0),
        (".tif", "uint16", 0),
        (".tif", "float32", 0),
        (".tif", "int32", 2**30),
    ],
)
def test_each_of_300_objects_counts_and_is_drawn(suffix, dtype, start):
    cells = np.arange(1024).reshape(32, 32).repeat(2, 0).repeat(2, 1)
    cells = np.where((cells > 0) & (cells <= 300), cells + start, 0).astype(dtype)
    found = truth(Image.fromarray(cells), suffix=suffix)
    assert len(set(np.unique(found)) - {0, 255}) == 300
    assert ((found > 0) == (cells > 0)).all()


def test_the_report_draws_large_labels_apart():
    labels = torch.from_numpy(np.array(shapes(1, 2))).int() * 256
    picture = truth_overlay(Image.new("RGB", (224, 224)), labels)
    assert len({picture.getpixel(place) for place in ((66, 63), (110, 162), (0, 0))}) == 3


@pytest.mark.parametrize("bits", [2, 4])
def test_a_grey_png_of_few_bits_has_no_void(bits):
    labels = np.asarray(shapes(1, 2, 2**bits - 1))
    rows = np.packbits(np.unpackbits(labels[..., None], 2)[..., -bits:].reshape(SIDE, -1), 1)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", SIDE, SIDE, bits, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes()),
        b"IEND",
    ]
    data = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks
    )
    assert (truth(data)[0] == labels).all()


def test_predicted_masks_are_read_from_colours_and_from_black_and_white_jpeg():
    shapes("red", "blue", mode="RGB").save("a.tif")
    assert read_labels("a.tif").dtype == torch.int32
    assert_same_objects(read_labels("a.tif").numpy(), shapes(1, 2))
    Path("b.png").write_bytes(jpeg(WHITE))
    assert_same_objects(read_labels("b.png").numpy(), shapes(1, 1))
    Path("c.png").write_bytes(jpeg(shapes(1, 2)))
    with pytest.raises(slotkit.SlotkitError, match=r"c\.png.*JPEG"):
        read_labels("c.png")


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([7, 48, 320]))
def test_crops_pick_the_pixels_that_torch_picks(height, width, size):
    labels = torch.arange(height * width).reshape(height, width)
    shape = (size, size) if max(height, width) > 5 * min(height, width) else None
    short = min(height, width)
    rows, columns = shape or (size * height // short, size * width // short)
    whole = torch.nn.functional.interpolate(
        labels[None, None].float(), (rows, columns), mode="nearest-exact"
    )[0, 0]
    top, left = round((rows - size) / 2), round((columns - size) / 2)
    assert (crop_labels(labels, size, shape) == whole[top : top + size, left : left + size]).all()


def test_masks_that_cannot_be_labels_are_named():
    pages = io.BytesIO()
    WHITE.save(pages, "TIFF", save_all=True, append_images=[WHITE])
    numbers = [np.full((SIDE, SIDE), value, "float32") for value in (-1, np.nan, 2.5, np.inf)]
    for mask in (
        b"",
        pages.getvalue(),
        Image.new("1", (9000, 9000)),
        *map(Image.fromarray, numbers),
    ):
        with pytest.raises(slotkit.SlotkitError, match=r"0\.tif"):
            truth(mask, suffix=".tif")


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["PNG", "TIFF", "BMP", "GIF", "JPEG"]),
    st.sampled_from(["L", "RGB"]),
    st.lists(st.tuples(st.integers(0, 250), st.integers(0, 255)), max_size=4),
    st.none() | st.integers(0, 300),
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_mask_is_read_or_named(kind, mode, changes, length):
    buffer = io.BytesIO()
    WHITE.convert(mode).save(buffer, kind)
    data = bytearray(buffer.getvalue())
    for place, byte in changes:
        data[place % len(data)] = byte
    try:
        outcome = truth(bytes(data[:length])).shape
    except slotkit.SlotkitError as error:
        outcome = "0.png" in str(error)
    assert outcome in (True, (1, SIDE, SIDE))
