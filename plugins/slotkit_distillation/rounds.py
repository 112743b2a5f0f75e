"""`slotkit distil`: rounds of training, in which each student teaches the next."""

from pathlib import Path

import slotkit

# A student needs no refiner, and its masks improve with a slot more than it is scored with.
_STUDENT_AS_TEACHER = [
    "train.augmentation.refine=false",
    'train.augmentation.overrides=["model.num_slots=7"]',
]
_LAST_ROUND = ["train.images=2400", "train.steps=3000"]


def distil(*changes: str, data: Path, out: Path, rounds: int = 3) -> None:
    """Train psa_distilled in rounds, like the weights that ship. The same command resumes.

    The first round learns from voc_best_dinov2, and each later one from the round before. The last
    is longer than the others.

    Args:
        changes: KEY=VALUE changes to the config of every round.
        data: A folder of photos.
        out: The folder for the last round's run. The earlier runs go in folders inside it.
        rounds: How many rounds to train.
    """
    rounds = slotkit.options.conform(rounds, slotkit.options.Count, "rounds")
    teacher: list[str] = []
    for number in range(1, rounds + 1):
        slotkit.say(f"Round {number} of {rounds}")
        folder, length = (out, _LAST_ROUND) if number == rounds else (out / f"round-{number}", [])
        slotkit.train("psa_distilled", data, out=folder, overrides=[*length, *changes, *teacher])
        teacher = [*_STUDENT_AS_TEACHER, f"train.augmentation.teacher={folder.absolute()}"]
    slotkit.say(f"The run is in {out}")
