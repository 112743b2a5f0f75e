"""What an exact resume needs, in one file so that it is never half new."""

from slotkit import weights
from slotkit.errors import SlotkitError
from slotkit.records import Tensors
from slotkit.runs import Run
from slotkit.training.objective import Objective
from slotkit.training.optimizer import Optimizer


def save(run: Run, objective: Objective, optimizer: Optimizer, step: int) -> None:
    sections = {"weights": weights.own_state(objective), "optimizer": optimizer.state()}
    tensors = {f"{s}/{key}": value for s, state in sections.items() for key, value in state.items()}
    weights.write(run.checkpoint_file, tensors, step)
    run.write_weights(objective.model, step)


def saved_step(run: Run) -> int | None:
    """The step of the run's checkpoint, or None if training has not begun."""
    if run.checkpoint_file.exists():
        return weights.step_of(run.checkpoint_file)
    if run.weights_file.exists():
        raise SlotkitError(
            f"{run.folder} has weights but no checkpoint to resume from. Choose another folder."
        )
    return None


def restore(run: Run, tensors: Tensors, objective: Objective, optimizer: Optimizer) -> None:
    """Take on the content of the run's checkpoint."""
    sections: dict[str, dict] = {"weights": {}, "optimizer": {}}
    for path, value in tensors.items():
        section, _, key = path.partition("/")
        sections[section][key] = value
    weights.restore(objective, sections["weights"], run.checkpoint_file)
    optimizer.restore(sections["optimizer"])


def catch_up(run: Run, objective: Objective, step: int) -> None:
    """A kill may have come between the two files. Weights that a user saved have no step."""
    if not run.weights_file.exists() or weights.step_of(run.weights_file) not in (step, None):
        run.write_weights(objective.model, step)
    run.rewind_log(step)
