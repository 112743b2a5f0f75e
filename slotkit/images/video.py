"""Finding clips, and decoding video files to upright RGB frames."""

import importlib.util
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from PIL import Image

from slotkit._utils.errors import SlotkitError, warn
from slotkit._utils.files import counting_order
from slotkit.images import decoding
from slotkit.images.photos import MARK, find_files, find_images, from_memory

_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".gif", ".ogv", ".wmv", ".flv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".y4m"),
}
# FFmpeg also reads playlists, which name other files and hosts. These formats hold only video.
_FORMATS = "mov,matroska,avi,gif,apng,ogg,asf,flv,mpeg,mpegvideo,mpegts,yuv4mpegpipe,h264,hevc"
_USUAL_RATE = 24
_FRAMES_OF_SLACK = 2.5  # a whole file's last frame may end this long before its stated end
OVERLAY_ENDING = ".overlay.mp4"


@attrs.frozen(eq=False)
class Frame:
    """A frame's name, its time in seconds, and its picture or the file that holds it."""

    name: str
    time: float
    photo: Image.Image | Path


Clip = Path | list[Path]
"""A video file, or the files of its frames in order."""


def find_clips(source: Path) -> dict[str, Clip]:
    """A video; or each video and each folder of frames under a folder. Names are relative to it."""
    if source.is_file():
        return {source.stem: source}
    if not source.is_dir():
        raise SlotkitError(f"There is no video or folder at {source}.")
    videos = [x for x in find_files(source, _SUFFIXES) if not x.name.endswith(OVERLAY_ENDING)]
    folders = defaultdict(list)
    for path in find_images(source):
        if path.suffix.lower() not in _SUFFIXES:
            folders[path.parent].append(path)
    # Pictures that lie among videos are their thumbnails, unless they outnumber them.
    clips: dict[str, Clip] = {
        folder.relative_to(source).as_posix(): sorted(frames, key=_frame_order)
        for folder, frames in folders.items()
        if len(frames) > sum(video.parent == folder for video in videos)
    }
    if "." in clips:
        clips[Path(os.path.abspath(source)).name or "frames"] = clips.pop(".")  # noqa: PTH100
    for video in videos:
        name = video.relative_to(source)
        stem = name.with_suffix("").as_posix()
        clips[name.as_posix() if stem in clips else stem] = video
    if not clips:
        raise SlotkitError(f"There is no video or frame in {source}.")
    return dict(sorted(clips.items()))


def _frame_order(path: Path) -> list[Any]:
    return counting_order(path.stem.casefold())


def read_clip(clip: Clip) -> Iterator[Frame]:
    """A clip's frames, one at a time. A damaged video gives those that it has, and a warning."""
    if isinstance(clip, list):
        yield from (Frame(path.stem, n / _USUAL_RATE, path) for n, path in enumerate(clip))
        return
    with decoding.reading(clip), _opened(clip) as container:
        stream = container.streams.best("video")
        if stream is None:
            raise SlotkitError("it holds no video")
        decoding.require_within_limit(stream.codec_context.width * stream.codec_context.height)
        reader, count, time = _Reader(container, stream), 0, -1.0
        for frame in reader:
            time = max(time + 1e-3, count * reader.period if frame.time is None else frame.time)
            yield Frame(f"{count:05}", time, _upright(frame))
            count += 1
        if not count:
            raise SlotkitError("none of its frames can be decoded")
        is_whole = reader.is_whole(clip)
    if not is_whole:
        warn(f"{clip} is cut short or damaged. {count:,} of its frames could be read.")


def video_signature(path: Path) -> str | None:
    """What slotkit signed the video with, or None if it is not one of slotkit's."""
    try:
        with decoding.reading(path), _opened(path) as container:
            comment = container.metadata.get("comment", "")
    except SlotkitError:
        return None
    return comment.removeprefix(MARK) if comment.startswith(MARK) else None


def require_av() -> None:
    if not importlib.util.find_spec("av"):
        raise SlotkitError("Video files need the extra video: pip install av")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    require_av()
    import av

    limits = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
    try:
        container = av.open(f"file:{path}", container_options=limits)
    except ValueError, EOFError:
        raise SlotkitError("it is not a video, or it is cut short before its index") from None
    with container:
        yield container


class _Reader:
    """Decodes one stream, past any damage, and notes how far the file went."""

    def __init__(self, container: Any, stream: Any) -> None:
        self._container, self._stream = container, stream
        self.period = 1 / float(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
        self._end, self._is_damaged = 0.0, False

    def __iter__(self) -> Iterator[Any]:
        from av import FFmpegError

        try:
            for packet in self._container.demux():  # a file's stated length includes its sound
                if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = (start + (packet.duration or 0)) * packet.time_base
                    self._end = max(self._end, float(end))
                if packet.stream is self._stream:
                    yield from self._decoded(packet)
        except FFmpegError:
            self._is_damaged = True
            yield from self._decoded(None)

    def _decoded(self, packet: Any) -> list[Any]:
        from av import FFmpegError

        try:
            frames = self._stream.decode(packet)
        except FFmpegError:
            self._is_damaged = True
            return []
        self._is_damaged |= any(x.is_corrupt for x in (packet, *frames) if x is not None)
        return frames

    def is_whole(self, path: Path) -> bool:
        kind, stated = self._container.format.name, (self._container.duration or 0) / 1e6
        if kind == "avi":  # FFmpeg shortens its duration to fit the file, but keeps its count
            stated = float(self._stream.frames * self._stream.time_base)
        if kind == "gif":  # which states no length, but ends with a mark
            with path.open("rb") as file:
                file.seek(-2, os.SEEK_END)
                self._is_damaged |= file.read() != b"\0;"
        return not self._is_damaged and self._end >= stated - _FRAMES_OF_SLACK * self.period


def _upright(frame: Any) -> Image.Image:
    """The frame as a player shows it: phones store theirs sideways, with a matrix that turns it."""
    has_alpha = any(channel.is_alpha for channel in frame.format.components)
    pixels = frame.to_ndarray(format="rgba" if has_alpha else "rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return from_memory(np.ascontiguousarray(pixels))
