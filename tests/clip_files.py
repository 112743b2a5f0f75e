"""Small clips as video files, and in the layouts of DAVIS, MOVi and YouTube-VIS."""

import io
import json
from fractions import Fraction

import av
import numpy as np
from PIL import Image
from pycocotools import mask as tools
from tfrecord import TFRecordWriter

from slotkit.pictures import palette_image

COLOURS = np.array([[30, 30, 30], [250, 40, 40], [40, 240, 60], [60, 80, 250]], np.uint8)


def sliding(frames=6, size=(48, 72)):
    """The labels of two squares that slide past each other, `T H W`."""
    labels = np.zeros((frames, *size), np.uint8)
    for time, frame in enumerate(labels):
        step = 2 * (time % 18)
        frame[6:20, 8 + step : 22 + step], frame[28:42, 50 - step : 64 - step] = 1, 2
    return labels


def write_video(path, frames, *, times=None, codec="libx264", pixels="yuv444p", **settings):
    """`times` are in milliseconds. `turn` is degrees anticlockwise, and `flip` mirrors after it."""
    turn, flip = settings.pop("turn", 0), settings.pop("flip", False)
    with av.open(str(path), "w", options=settings) as container:
        stream = container.add_stream(codec, rate=10)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = frames[0].shape[:2], pixels
        if times:
            context.time_base = Fraction(1, 1000)
        if turn or flip:
            stream.set_display_rotation(turn, hflip=flip)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            if times:
                frame.pts, frame.time_base = times[number], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_frames(folder, frames, name="{:05}.jpg", first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, first):
        image = frame if isinstance(frame, Image.Image) else Image.fromarray(frame)
        image.save(folder / name.format(number), quality=95)
    return folder


def write_davis(root, year=2017):
    """The clip `one` has one object, and `two` has two and a void column."""
    both = sliding()
    clips = {"learn": both[::-1], "one": both * (both == 1), "two": both}
    for name, labels in clips.items():
        write_frames(root / "JPEGImages/480p" / name, COLOURS[labels])
        labels = labels.copy()
        labels[..., 0] = 255 * (name == "two")
        masks = map(palette_image, labels) if year == 2017 else np.uint8(255) * (clips[name] > 0)
        write_frames(root / "Annotations/480p" / name, masks, "{:05}.png")
    lists = root / "ImageSets" / ("2017" if year == 2017 else "480p")
    lists.mkdir(parents=True, exist_ok=True)
    for split, names in {"train": ["learn"], "val": ["one", "two"]}.items():
        line = "/JPEGImages/480p/{0}/{1:05}.jpg /Annotations/480p/{0}/{1:05}.png "
        by_frame = [line.format(name, number) for name in names for number in range(6)]
        (lists / f"{split}.txt").write_text("\n".join(names if year == 2017 else by_frame) + "\n")
    return root


def write_movi(root):
    def png(pixels):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    (folder := root / "movi_c/64x64/1.0.0").mkdir(parents=True, exist_ok=True)
    for split, shard in (("train", 0), ("train", 1), ("validation", 0)):
        writer = TFRecordWriter(str(folder / f"movi_c-{split}.tfrecord-{shard:05}-of-00002"))
        for labels in (sliding(size=(64, 64)), sliding(size=(64, 64))[::-1]):
            video, masks = (list(map(png, frames)) for frames in (COLOURS[labels], labels))
            features = {"video": (video, "byte"), "segmentations": (masks, "byte")}
            writer.write(features | {"metadata/num_frames": (6, "int"), "depth": ([0.5], "float")})
        writer.close()
    return root


def write_ytvis(root):
    """Object 1 is plain run lengths, and object 2 compressed ones until it leaves."""
    videos, annotations, labels = [], [], sliding()
    for number in range(4):
        write_frames(root / f"train/JPEGImages/v{number}", COLOURS[labels])
        names = [f"v{number}/{time:05}.jpg" for time in range(6)]
        videos.append({"id": number, "file_names": names, "length": 6, "height": 48, "width": 72})
        plain, packed = [], []
        for frame in labels:
            changes = np.flatnonzero(np.diff(frame.ravel("F") == 1, prepend=False, append=True))
            plain.append({"size": [48, 72], "counts": np.diff(changes, prepend=0).tolist()})
            runs = tools.encode(np.asfortranarray(frame == 2))
            packed.append({"size": [48, 72], "counts": runs["counts"].decode()})
        for masks in (plain, [*packed[:-1], None]):
            annotations.append({"video_id": number, "iscrowd": 0, "segmentations": masks})
    content = {"videos": videos, "annotations": annotations}
    (root / "train/instances.json").write_text(json.dumps(content))
    return root


WRITERS = {"davis": write_davis, "movi": write_movi, "ytvis": write_ytvis}
