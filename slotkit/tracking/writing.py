"""Tracking whole clips, and writing their label files and overlay videos."""

import hashlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from slotkit._utils.console import progress
from slotkit._utils.errors import SlotkitError, warn
from slotkit._utils.files import check_destination, clear_leftovers, is_foreign, replacing
from slotkit.images.photos import MARK, open_photo, signature_of
from slotkit.images.video import (
    OVERLAY_ENDING,
    Clip,
    Frame,
    find_clips,
    read_clip,
    require_av,
    video_signature,
)
from slotkit.pictures import label_image, save_picture
from slotkit.segmentation.folders import Paths
from slotkit.segmentation.objects import Objects
from slotkit.tracking.tracker import Tracker

_SIGNED_BYTES = 2**20
_TICKS_A_SECOND = 90_000
_FRAMES_BEHIND = 2


@attrs.frozen(eq=False)
class Tracked:
    """The result of [`track`][slotkit.track].

    Attributes:
        labels: By each clip's name, the folder that holds a PNG of ids for each of its frames.
        overlays: By the same names, the videos that show them.
        unreadable: Videos and frames that could not be read, with each reason.
    """

    labels: dict[str, Path] = attrs.Factory(dict)
    overlays: dict[str, Path] = attrs.Factory(dict)
    unreadable: dict[Path, str] = attrs.Factory(dict)


@attrs.frozen(eq=False)
class Job:
    """A clip, the places of its results, and the signature that marks them as made from it."""

    clip: Clip
    labels: Path
    overlay: Path
    signature: str


def plan(videos: Paths, out: str | PathLike[str]) -> dict[str, Job]:
    """Find the clips, and refuse to replace anything but their own earlier results."""
    require_av()
    jobs: dict[str, Job] = {}
    out, taken = Path(out).expanduser(), set()
    for source in [videos] if isinstance(videos, str | PathLike) else videos:
        if not isinstance(source, str | PathLike):
            raise SlotkitError("Results are named after their videos, so give the videos as paths.")
        for name, clip in find_clips(Path(source).expanduser()).items():
            if name.casefold() in taken:  # many disks ignore case
                raise SlotkitError(f"Two clips are named {name}. Give each its own --out.")
            taken.add(name.casefold())
            jobs[name] = Job(clip, out / name, out / f"{name}{OVERLAY_ENDING}", _signature(clip))
            _require_free(jobs[name])
    if not jobs:
        raise SlotkitError("Give a video, or a folder of frames.")
    return jobs


def _signature(clip: Clip) -> str:
    """A hash of the clip's start and length. Its name will not do, since cameras reuse names."""
    files = clip if isinstance(clip, list) else [clip]
    with files[0].open("rb") as file:
        start = file.read(_SIGNED_BYTES)
    return hashlib.sha256(start + f"{files[0].stat().st_size}".encode()).hexdigest()[:16]


def _require_free(job: Job) -> None:
    if isinstance(job.clip, list) and len({path.stem for path in job.clip}) < len(job.clip):
        raise SlotkitError(f"Some frames in {job.clip[0].parent} differ only in their suffix.")
    if job.labels.exists() and not job.labels.is_dir():
        raise SlotkitError(f"{job.labels} is a file, and the labels need a folder of that name.")
    earlier = [(path, signature_of) for path in job.labels.glob("*.png")]
    for path, read in (*earlier, (job.overlay, video_signature)):
        if is_foreign(path, lambda path, read=read: read(path) == job.signature):  # type: ignore[misc]
            raise SlotkitError(f"{path} was not made from this clip. Choose another folder.")
    check_destination(job.overlay, ".mp4", lambda _: True)
    clear_leftovers(job.labels)


def write_tracks(new_tracker: Callable[[], Tracker], jobs: dict[str, Job]) -> Tracked:
    """Track each clip. One that cannot be read is named in a warning, and the others go on."""
    result = Tracked()

    def leave_out(path: Path, error: SlotkitError) -> None:
        result.unreadable[path] = str(error)
        warn(str(error))

    for name, job in jobs.items():
        tracker, frames = new_tracker(), _readable(job.clip, leave_out)
        if (first := next(frames, None)) is None:
            continue
        total = len(job.clip) if isinstance(job.clip, list) else None
        with _writing(job) as write, progress(f"Tracking {name}", total) as advance:
            for frame in itertools.chain([first], frames):
                write(frame, tracker(frame.photo))
                advance()
        result.labels[name], result.overlays[name] = job.labels, job.overlay
    return result


def _readable(clip: Clip, leave_out: Callable[[Path, SlotkitError], None]) -> Iterator[Frame]:
    try:
        for frame in read_clip(clip):
            if not isinstance(frame.photo, Path):
                yield frame
                continue
            try:
                photo = open_photo(frame.photo)
            except SlotkitError as error:
                leave_out(frame.photo, error)
            else:
                yield attrs.evolve(frame, photo=photo)
    except SlotkitError as error:
        leave_out(clip, error)  # type: ignore[arg-type]


@contextmanager
def _writing(job: Job) -> Iterator[Callable[[Frame, Objects], None]]:
    """Yield a function that writes one frame's results, in a thread, while the model goes on."""
    import av

    waiting: deque[Future] = deque()
    with replacing(job.overlay) as file, av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = MARK + job.signature
        video = _OverlayVideo(container)

        def save(frame: Frame, found: Objects) -> None:
            labels = label_image(found.id_labels.numpy(), has_background=True)
            save_picture(labels, job.labels / f"{frame.name}.png", job.signature, compress_level=1)
            video.add(found, frame.time)

        def write(frame: Frame, found: Objects) -> None:
            waiting.append(worker.submit(save, frame, found))
            if len(waiting) > _FRAMES_BEHIND:
                waiting.popleft().result()

        with ThreadPoolExecutor(1) as worker:
            yield write
        for job_left in waiting:
            job_left.result()
        video.flush()


class _OverlayVideo:
    """An H.264 stream that keeps each frame's time, at the size of its first frame."""

    def __init__(self, container: Any) -> None:
        self._container, self._start = container, 0.0
        self._stream: Any = None

    def add(self, found: Objects, time: float) -> None:
        import av

        pixels = np.asarray(found.overlay())
        height, width = pixels.shape[:2]  # players need even sides
        pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self._stream is None:
            stream = self._container.add_stream("libx264", options={"preset": "ultrafast"})
            codec = stream.codec_context
            codec.height, codec.width = pixels.shape[:2]
            codec.time_base, codec.thread_count = Fraction(1, _TICKS_A_SECOND), 1
            self._stream, self._start = stream, time
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts = round((time - self._start) * _TICKS_A_SECOND)
        frame.time_base = Fraction(1, _TICKS_A_SECOND)
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        self._container.mux(self._stream.encode())
