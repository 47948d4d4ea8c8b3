"""Runs the parts and sizes that are named, or all: `python -m benchmarks.commands large rules istg`."""

import os
import subprocess
import sys
from argparse import ArgumentParser
from contextlib import chdir, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from ..harness import PAPERDESK, usage
from .api_calls import line
from .inputs import SIZES, write_inputs
from .parts import PARTS, TRAININGS, placeholders

ROOT = Path(__file__).parents[2]


def measure(command: str, size: str) -> bool:
    """Print a command's CPU time and peak memory, or its error. Return whether it worked."""
    try:
        seconds, peak = usage([*PAPERDESK, *command.format_map(placeholders(SIZES[size])).split()])
    except AssertionError as error:
        print(f"FAILED: {command}\n{error}", flush=True)
        return False
    print(line(command, seconds, peak), flush=True)
    return True


def run_part(name: str, size: str) -> bool:
    """Run a part in the current folder, and return whether all of it worked."""
    part = PARTS[name]
    trainings = [TRAININGS[model] for model in part.models if not Path("models", model).exists()]
    commands = [*trainings, *part.commands, *(part.small_only if size == "small" else part.large_only)]
    if commands or name == "api":
        print(f"{size} {name}", flush=True)
    worked = [measure(command, size) for command in commands]
    if name == "api":
        calls = [sys.executable, "-m", f"{__package__}.api_calls", size]
        worked.append(not subprocess.run(calls, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=False).returncode)
    return all(worked)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.commands")
    parser.add_argument("names", nargs="*", help=f"sizes and parts, by default all: {', '.join(SIZES | PARTS)}")
    parser.add_argument("--keep", type=Path, help="a new folder that keeps the inputs and results, for profiling")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SIZES | PARTS):
        parser.error(f"There is no size or part {min(unknown)!r}. Choose from {', '.join(SIZES | PARTS)}.")
    sizes, parts = ([name for name in known if name in options.names] or list(known) for known in (SIZES, PARTS))

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile the source anew
    worked = []
    with nullcontext(options.keep) if options.keep else TemporaryDirectory() as scratch:
        for size in sizes:
            folder = Path(scratch, size).absolute()
            folder.mkdir(parents=True)
            os.environ["XDG_DATA_HOME"] = str(folder / "home")  # keeps these runs out of the user's log of trials
            with chdir(folder):
                write_inputs(SIZES[size])
                worked += [run_part(name, size) for name in parts]
    sys.exit(not all(worked))


if __name__ == "__main__":
    main()
