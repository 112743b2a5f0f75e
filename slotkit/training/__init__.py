"""The one trainer."""

from slotkit.training.loop import Trained, train

__all__ = ["Trained", "train"]
