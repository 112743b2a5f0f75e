"""The command line: its list of commands, and how errors and warnings are printed.

Each command is a thin call of a public function, which is imported only when it runs.
"""

import io
import sys
import warnings
from collections.abc import Callable, Sequence

from cyclopts import App, Parameter

import slotkit
from slotkit._utils.console import say, stderr
from slotkit.cli import evaluation, inference, inspection, training
from slotkit.registry import installed

app = App(
    name="slotkit",
    help="Split images into objects without labels, with slot-attention models.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

_COMMANDS: dict[str, Callable] = {
    "demo": training.demo,
    "segment": inference.segment,
    "track": inference.track,
    "list": inspection.list_parts,
    "show": inspection.show,
    "train": training.train,
    "sweep": training.sweep,
    "convert": training.convert,
    "eval": evaluation.evaluate,
    "score": evaluation.score,
    "compare": evaluation.compare,
    "figure": evaluation.figure,
    "extract": inference.extract,
    "export": inference.export,
    "probe": evaluation.probe,
    "sample": inference.sample,
    "fid": evaluation.fid,
    "cache": inspection.cache,
}
for place, (name, command) in enumerate(_COMMANDS.items()):
    app.command(command, name=name, sort_key=place)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # TOML and JSON are UTF-8 in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", slotkit.SlotkitWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            for entry in installed().of_kind("command"):  # each is imported only when it runs
                if entry.name not in app:
                    app.command(entry.target, name=entry.name, help=entry.summary)
            return app(arguments) or 0
        except (slotkit.SlotkitError, OSError) as error:
            # In a distributed job, the error may have happened in this process only.
            stderr.quiet = False
            say(f"error: {error}")
            return 1
