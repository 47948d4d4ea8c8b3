"""A desk in Python: its record, the judgements on it, and its controls."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from paperdesk.arguments import Day, PathLike, as_dates, as_names, as_path, quiet
from paperdesk.errors import InputError
from paperdesk.learning.model import Model

from ..daemon import control
from ..daemon.settings import Config
from ..storage.database import DATABASE
from .desk_results import Verdicts, Verification
from .record import DeskRecord
from .results import Checks, Comparison

if TYPE_CHECKING:
    from ..daemon.retraining.models import ModelManager

_CONFIG = "config.toml"


class Desk(DeskRecord):
    """A desk, opened by its config file, by a folder that has config.toml, or by its state folder.

    It keeps nothing open, so each call sees the newest record, and the daemon may be running.
    """

    def __init__(self, path: PathLike = _CONFIG) -> None:
        path = as_path(path).absolute()
        self._config_path: Path | None
        if (path / DATABASE).is_file():
            self._config_path = _config_beside(path)
            super().__init__(path)
        else:
            self._config_path = path / _CONFIG if path.is_dir() else path
            if not self._config_path.exists():
                fix = f"Give a config file, a folder that has {_CONFIG}, or a state folder, which has {DATABASE}."
                raise InputError(f"There is no desk at {path}. {fix}")
            super().__init__(Config(self._config_path).state_dir)

    def verdict(self, account: str | None = None, archived: bool = False) -> Verdicts:
        """Judge the record: is there skill, is the account on track, and how long until you know?"""
        from ..daemon.verdicts.judging import desk_verdicts, summary_of

        verdicts = desk_verdicts(self._config(), account, archived, in_process=True)
        return Verdicts(summary_of(verdicts, account), verdicts)

    def compare(self, a: str, b: str, first: Day = None, last: Day = None, *, account: str | None = None) -> Comparison:
        """Compare two accounts, or two models on the feed of `account`, on the dates that neither was trained on."""
        from ..daemon.retraining.comparison import compare_on_desk

        return Comparison(compare_on_desk((str(a), str(b)), account, self._config().path, *as_dates(first, last)))

    def verify(self, account: str | None = None, hashes: Sequence[str] = ()) -> Verification:
        """Check the record's hashes, replay it, and compare every decision, fill and balance."""
        from ..daemon.verification.verifier import verify_desk

        return Verification(verify_desk(self._config(), account, quiet, as_names(hashes)))

    def report(self, out: PathLike = "report.html", account: str | None = None, archived: bool = False) -> Path:
        """Write the record as one HTML page, to an .html file or into a folder, and return its path."""
        from ..daemon.queries.report_page import write_desk_report

        return Path(write_desk_report(self._config(), account, archived, as_path(out), in_process=True)["out"])

    def doctor(self, notify: bool = False) -> Checks:
        """Check the accounts, feeds, calendars, clock, disk, ledger, models and backups."""
        from ..daemon.doctor import run_checks
        from ..daemon.runtime.guard import PluginGuard

        return Checks(run_checks(self._config(), notify, PluginGuard()))

    def backup(self, file: PathLike = ".") -> Path:
        """Copy the ledger, the models and the recorded data into a new file, or one in a folder. Return its path."""
        from ..storage.backup import back_up

        return back_up(self.state_dir, as_path(file))

    def restore(self, file: PathLike) -> Path | None:
        """Bring a backup back while the daemon is stopped, and return where the state that it replaced is kept."""
        from ..storage.backup import restore_backup

        return restore_backup(as_path(file), self.state_dir)

    def rehearse(self, first: Day, last: Day) -> Self:
        """Take the real daemon through a past span, and return the desk. `status` shows an account that failed."""
        start, end = as_dates(first, last)
        if not (start and end):
            raise InputError("A rehearsal needs both `first` and `last`. Give both.")
        # The daemon forks workers and takes over signals and logging, so it needs a process of its own.
        options = "--config", str(self._config().path), "--from", str(start), "--to", str(end), "--json"
        command = [sys.executable, "-m", "paperdesk.cli", "run", *options]
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if not ended.stdout:  # a rehearsal that came to its end prints its status
            cause = ended.stderr.rpartition("Error: ")[2].strip()[-2_000:]
            raise InputError(cause or f"The rehearsal was stopped, with the status {ended.returncode}. Run it again.")
        return self

    def pause(self, account: str) -> None:
        """Stop asking the agent, from the next close on. Positions and risk limits stay."""
        control.send_command(self.state_dir, account, "pause")

    def resume(self, account: str) -> None:
        """Go on after a pause, a flatten, a drawdown halt or a failure of the agent."""
        control.send_command(self.state_dir, account, "resume")

    def flatten(self, account: str) -> None:
        """Close every position at the next open, and stay flat until `resume`."""
        control.send_command(self.state_dir, account, "flatten")

    def reset(self, account: str) -> str:
        """Have the daemon open the account afresh, and return the name under which its old record is kept."""
        return control.reset(self.state_dir, account)

    def archive(self, account: str) -> None:
        """Stop the account for good. Its record stays."""
        control.archive(self.state_dir, account)

    def retrain(self, account: str) -> dict[str, Any]:
        """Have the daemon train a challenger, and judge it by the account's policy."""
        return self._models_of(account).request_retraining()

    def add_model(self, account: str, model: Model | PathLike, shadow: bool = False) -> dict[str, Any]:
        """Copy a model or its folder into the desk as a challenger. With `shadow`, it trades in its own account."""
        return self._models_of(account).add(_model_or_name(model), shadow)

    def promote(self, account: str, model: Model | PathLike, force: bool = False) -> dict[str, Any]:
        """Trade a model from the next close on if it passes the gate. The result's `verdict` says whether it did."""
        return self._models_of(account).promote(_model_or_name(model), force)

    def rollback(self, account: str) -> dict[str, Any]:
        """Go back to the model before the champion."""
        return self._models_of(account).roll_back()

    def _models_of(self, account: str) -> "ModelManager":
        from ..daemon.retraining.models import ModelManager

        return ModelManager(self._config().path, account)

    def _config(self) -> Config:
        """Read the config anew, as a command would."""
        if self._config_path is None:
            raise InputError(
                f"This needs the desk's config, and {self.state_dir} was opened without it. "
                f'Open the desk by that file, as in Desk("{_CONFIG}").'
            )
        return Config(self._config_path)


def _model_or_name(model: Model | PathLike) -> Model | str:
    return model if isinstance(model, Model) else str(as_path(model))


def _config_beside(state_dir: Path) -> Path | None:
    """Return the config.toml in the folder above a state folder, if it is that folder's config."""
    path = state_dir.parent / _CONFIG
    try:
        return path if Config(path).state_dir.resolve() == state_dir.resolve() else None
    except InputError:
        return None
