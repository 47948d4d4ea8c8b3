"""Removing secrets from the rows of a ledger of format 0001 to 0005."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any
from zlib import crc32

from paperdesk.redaction import Redactor, redact
from paperdesk.secrets import find_secrets, is_secret, with_secrets, without_secrets

from ..masking import RecordMasker
from .configured import ConfiguredSecrets

Secrets = list[tuple[str, str | int | float]]

_NOTICE = "upgraded: secrets were removed from the ledger, the models and the backups in the state folder"
_MESSAGES = {"notice": ["message"], "account": ["fault", "waiting_for"], "challenge": ["reason"]}
_DIGESTS = {"setting": ["model", "configured_model"], "challenge": ["model", "champion"]}
_DAMAGED_ROW_ERRORS = ValueError, TypeError, LookupError  # such a row is left for `verify` to report
_KEY_FILE = "the file of params."


class RecordScrubber:
    """Finds the secrets of each account in a ledger, and masks them as the present release would have."""

    def __init__(self, connection: sqlite3.Connection, config: ConfiguredSecrets) -> None:
        self._connection, self._config = connection, config
        self._secrets: dict[int, Secrets] = defaultdict(list)  # by account id
        self._settings: dict[int, dict[str, Any]] = {}  # the masked ones that differ from the stored, by id
        self._checksums: dict[int, int] = {}  # of masked parameters, by that of the stored ones
        self._read_settings()

    @property
    def secrets(self) -> Secrets:
        return [secret for secrets in self._secrets.values() for secret in secrets]

    def scrub(self, messages: Redactor, of_models: Mapping[str, Secrets], new_digests: Mapping[str, str]) -> bool:
        """Mask every secret and follow the models to their new digests, in one transaction. Return if any changed."""
        connection = self._connection
        for account_id, digest in connection.execute("SELECT DISTINCT account_id, model FROM setting").fetchall():
            self._secrets[account_id] += of_models.get(digest, [])

        def renamed(text: str) -> str:
            if text.startswith(_NOTICE):  # from an attempt that was killed before it deleted the old models
                return text
            for old, new in new_digests.items():
                text = text.replace(old, new)
            return text

        changes_before = connection.total_changes
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            for setting_id, settings in self._settings.items():
                connection.execute("UPDATE setting SET config = ? WHERE id = ?", (json.dumps(settings), setting_id))
            for table, columns in _DIGESTS.items():
                for column in columns:
                    self._update(table, column, renamed)
            for table, columns in _MESSAGES.items():
                for column in columns:
                    self._update(table, column, lambda text: renamed(redact(messages.text(text))))
            self._update("seating", "fingerprints", _in_json(lambda parts: self._fingerprints(parts, new_digests)))
            for account_id, secrets in self._secrets.items():
                if secrets:
                    self._mask_agent(account_id, RecordMasker(secrets))
            changed = connection.total_changes > changes_before
            if changed:
                self._log(new_digests)
        return changed

    def _read_settings(self) -> None:
        query = (
            "SELECT setting.id, account_id, name, agent, config FROM setting JOIN account ON account.id = account_id"
        )
        for setting_id, account_id, name, agent, text in self._connection.execute(query).fetchall():
            try:
                settings = json.loads(text)
                stored = settings["params"]
            except _DAMAGED_ROW_ERRORS:
                continue
            if not stored:
                continue
            declared = self._config.declared("agent", agent)
            # Filling in first restores what was masked for its name alone and is no secret, such as `sort_key`.
            params = with_secrets(stored, self._config.params_of(name))
            self._secrets[account_id] += find_secrets(params, declared)
            self._secrets[account_id] += find_secrets(self._config.params_of(name), declared)
            if (masked := without_secrets(params, declared)) != stored:
                self._settings[setting_id] = settings | {"params": masked}
                self._checksums[_checksum(stored)] = _checksum(masked)

    def _fingerprints(self, parts: dict[str, Any], new_digests: Mapping[str, str]) -> dict[str, Any]:
        def holds_secret(name: str) -> bool:
            return name.startswith(_KEY_FILE) and is_secret(name.removeprefix(_KEY_FILE))

        return parts | {
            "data": {name: value for name, value in parts["data"].items() if not holds_secret(name)},
            "model": {name: new_digests.get(value, value) for name, value in parts["model"].items()},
            "settings": {name: self._checksums.get(value, value) for name, value in parts["settings"].items()},
        }

    def _mask_agent(self, account_id: int, masker: RecordMasker) -> None:
        own = f"account_id = {account_id:d}"
        mask_state = _in_json(masker.hide)

        def mask_books(books: list[dict[str, Any]]) -> list[dict[str, Any]]:
            return [row | {"agent_state": mask_state(row["agent_state"])} for row in books]

        self._update("step", "note", lambda note: masker.decision(note, None)[0], own)
        self._update("step", "detail", lambda detail: masker.decision("", detail)[1], own)
        self._update("books", "agent_state", mask_state, own)
        self._update("rulechange", "books", _in_json(mask_books), own)

    def _update(self, table: str, column: str, change: Callable[[str], str | None], rows: str = "1") -> None:
        """Apply `change` to a column's texts, unless the ledger's format lacks that column."""

        def change_readable(text: Any) -> Any:
            try:
                return change(text) if isinstance(text, str) else text
            except _DAMAGED_ROW_ERRORS:
                return text

        if self._connection.execute("SELECT 1 FROM pragma_table_info(?) WHERE name = ?", (table, column)).fetchall():
            self._connection.create_function("scrubbed", 1, change_readable)
            new = f"scrubbed({column})"
            self._connection.execute(f"UPDATE {table} SET {column} = {new} WHERE {rows} AND {column} != {new}")

    def _log(self, new_digests: Mapping[str, str]) -> None:
        times = "SELECT at FROM notice UNION ALL SELECT decided_at FROM step"
        query = f"SELECT (SELECT max(at) FROM ({times})) FROM desk WHERE rehearsal_from NOTNULL"
        (rehearsed_until,) = self._connection.execute(query).fetchone() or (None,)
        renamed = "".join(f"; the model {old} is now {new}" for old, new in new_digests.items())
        values = rehearsed_until or time.time(), _NOTICE + renamed
        self._connection.execute("INSERT INTO notice (at, level, message) VALUES (?, 'info', ?)", values)


def _in_json(change: Callable[[Any], Any]) -> Callable[[str], str]:
    """Return a function that applies `change` to the value in a JSON text, and keeps the text if that does nothing."""

    def change_text(text: str) -> str:
        value = json.loads(text)
        changed = change(value)
        return text if changed == value else json.dumps(changed, separators=(",", ":"))

    return change_text


def _checksum(params: dict[str, Any]) -> int:
    return crc32(json.dumps(params, sort_keys=True).encode())
