"""YouTube-VIS (Yang et al. 2019)."""

import json
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

import slotkit
from slotkit.metrics import VOID
from slotkit.options import Count, Location
from slotkit_datasets.archives import reading, require
from slotkit_datasets.clips import FrameFiles
from slotkit_datasets.coco_masks import read_mask
from slotkit_datasets.photos import is_file, require_none_missing

_FILES = ("train/instances.json", "train.json", "instances.json")
_FRAMES = ("train/JPEGImages", "JPEGImages")


class YouTubeVIS(FrameFiles):
    """Its training videos. The official `valid` masks are private, so some of these are `val`.

    Crowds are void. Where objects overlap, the later annotation wins.

    Args:
        root: The folder that holds `train`, or `train` itself.
        val_clips: How many videos are `val`, and never trained on: a fixed random choice.
    """

    def __init__(
        self, *, image_size: int, split: str | None = None, root: Location, val_clips: Count = 300
    ) -> None:
        if split not in (None, "train", "val"):
            raise slotkit.unknown("split", split, ("train", "val"))
        files = [root / name for name in _FILES if (root / name).is_file()]
        folders = [root / name for name in _FRAMES if (root / name).is_dir()]
        if not (files and folders):
            raise slotkit.SlotkitError(f"{root} lacks {_FILES[0]} or {_FRAMES[0]} of YouTube-VIS.")
        self._file, self._annotations = files[0], defaultdict(list)
        with reading(self._file, "YouTube-VIS"):
            content = json.loads(self._file.read_bytes())
            videos = sorted(content["videos"], key=lambda video: video["id"])
            if val_clips >= len(videos):
                raise slotkit.SlotkitError(f"There are {len(videos)} videos. Lower data.val_clips.")
            is_val = np.random.RandomState(0).permutation(len(videos)) < val_clips
            chosen = [x for x, val in zip(videos, is_val, strict=True) if val == (split == "val")]
            self._videos = {x["file_names"][0].rpartition("/")[0]: x for x in chosen}
            require(len(self._videos) == len(chosen), "two videos share a folder")
            for annotation in content["annotations"]:
                self._annotations[annotation["video_id"]].append(annotation)
        frames = {
            name: [folders[0] / file for file in video["file_names"]]
            for name, video in self._videos.items()
        }
        require_none_missing([x for files in frames.values() for x in files if not is_file(x)])
        super().__init__(frames, image_size)

    def labels(self, index: int) -> Tensor:
        name, number = self.places[index]
        video = self._videos[name]
        with reading(self._file, "YouTube-VIS"):
            height, width = video["height"], video["width"]
            places = np.arange(height * width).reshape(width, height).T
            labels = np.zeros((height, width), np.int32)
            for label, annotation in enumerate(self._annotations[video["id"]], 1):
                if segmentation := annotation["segmentations"][number]:
                    inside = read_mask(segmentation, (height, width)).at(places)
                    labels[inside] = VOID if annotation.get("iscrowd") else label + (label >= VOID)
        return torch.from_numpy(labels)
