"""Videos as people have them are read as a player shows them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import slotkit
from clip_files import COLOURS, sliding, write_frames, write_video
from slotkit.images import find_clips, read_clip

FRAMES = COLOURS[sliding(12)]


def read(path):
    return np.array([np.asarray(frame.photo) for frame in read_clip(Path(path))])


def assert_alike(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(float) - expected).mean(axis=(1, 2, 3)).max() < 4


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("turn", [0, 90, 180, -90])
def test_a_phones_video_is_turned_by_its_metadata(turn, flip):
    upright = np.rot90(FRAMES, turn // 90, axes=(1, 2))
    found = read(write_video("phone.mov", FRAMES, turn=turn, flip=flip))
    assert_alike(found, upright[:, :, ::-1] if flip else upright)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a b:c.MP4", {}),
        ("a.mkv", {"pixels": "yuv444p10le"}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.avi", {"codec": "mjpeg", "pixels": "yuvj444p"}),
        ("a.ts", {}),
    ],
)
def test_each_container_gives_every_frame_with_odd_sides(name, settings):
    odd = FRAMES[:, :47, :71]
    assert_alike(read(write_video(Path(name).absolute(), odd, **settings)), odd)


def test_a_gif_gives_its_frames_with_what_is_transparent_in_white():
    first, *others = (
        Image.fromarray(np.dstack([x, 255 * (x[..., :1] > 35)]).astype("uint8")) for x in FRAMES
    )
    first.save("a.gif", save_all=True, append_images=others, duration=50, disposal=2)
    assert_alike(read("a.gif"), np.where(sliding(12)[..., None] > 0, FRAMES, 255))


def test_a_varying_rate_neither_drops_nor_repeats_a_frame_and_the_overlay_keeps_it(by_colour):
    times = [0, 20, 40, 500, 520, 900, 1900, 1910, 2000, 2100, 2150, 2400]
    write_video("uneven.mp4", FRAMES[:, :47, :71], times=times)
    assert_alike(read("uneven.mp4"), FRAMES[:, :47, :71])
    overlay = slotkit.track("uneven.mp4", out="out", model=by_colour).overlays["uneven"]
    assert [round(1000 * frame.time) for frame in read_clip(overlay)] == times


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mkv", {}),
        ("a.avi", {"codec": "mjpeg", "pixels": "yuvj444p"}),
        ("a.gif", {"codec": "gif", "pixels": "rgb8"}),
    ],
)
def test_a_file_that_is_cut_short_gives_its_frames_and_says_so(name, settings):
    noise = np.random.default_rng(0).integers(256, size=(30, 48, 72, 3), dtype=np.uint8)
    whole, content = read(write_video(name, noise, **settings)), Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) * 6 // 10])
    with pytest.warns(slotkit.SlotkitWarning, match="cut short"):
        found = read(name)
    assert 10 < len(found) < 25
    assert np.array_equal(found[:8], whole[:8])


@pytest.mark.parametrize("content", [b"", b"words", b"ffconcat version 1.0\nfile other.mp4\n"])
def test_what_is_no_video_is_refused_and_no_playlist_is_followed(content):
    write_video("other.mp4", FRAMES)
    Path("a.mp4").write_bytes(content)
    with pytest.raises(slotkit.SlotkitError, match=r"Cannot read a\.mp4"):
        read("a.mp4")


def test_frames_are_in_counting_order_and_each_folder_and_video_is_a_clip():
    write_frames(Path("all/walk"), FRAMES, "{}.jpg", first=1)
    write_video("all/run.mp4", FRAMES)
    Image.fromarray(FRAMES[0]).save("all/run.jpg")  # a thumbnail
    clips = find_clips(Path("all"))
    assert list(clips) == ["run", "walk"]
    assert [path.name for path in clips["walk"]] == [f"{n}.jpg" for n in range(1, 13)]
