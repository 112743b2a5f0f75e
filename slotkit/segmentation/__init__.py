"""Masks for a user's own photos."""

from slotkit.segmentation.folders import Segmented, segment

__all__ = ["Segmented", "segment"]
