"""Removing secrets from a state folder: from its ledger and models, and from the copies of both that it keeps."""

import json
import mmap
import re
import shutil
import sqlite3
import tarfile
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from paperdesk.errors import InputError
from paperdesk.fileio import scratch_folder, write_atomically
from paperdesk.redaction import Redactor, map_leaves, redact
from paperdesk.secrets import find_secrets, without_secrets

from ..archives import ARCHIVE_ERRORS, new_archive
from ..database import DATABASE, connect, revision_of, translate_errors
from .configured import ConfiguredSecrets, configs_by_state_dir
from .record import RecordScrubber, Secrets

_FIRST_WITHOUT_SECRETS = "0006"
_MODELS = "models/" + "[0-9a-f]" * 12


def remove_secrets(state_dir: Path) -> None:
    """Scrub a desk of an older format, with the backups of earlier upgrades and the states that restores replaced."""
    if not _may_hold_secrets(state_dir):
        return
    for pattern in ("training", ".restore-*", "backups/.backup-*"):  # what a kill left unfinished
        for folder in state_dir.glob(pattern):
            shutil.rmtree(folder)
    for file in state_dir.glob("backups/format-*.tar.gz"):
        scrub_backup(file, state_dir)
    for folder in state_dir.glob("replaced-*/"):
        scrub_copy(folder, state_dir)
    _scrub_desk(state_dir, _config_of(state_dir))


def scrub_copy(folder: Path, state_dir: Path) -> bool:
    """Scrub a copy of the desk in `state_dir` if its format is older. Return whether it may have held a secret."""
    config = _config_of(state_dir)
    revision = _revision_if_sound(folder / DATABASE)
    if revision is not None:
        return revision < _FIRST_WITHOUT_SECRETS and _scrub_desk(folder, config)
    # A ledger is often replaced because it is damaged, and then only its bytes can be searched.
    secrets = Redactor([*config.all(), *chain(*_secrets_of_models(folder).values())])
    _overwrite([*folder.glob(f"{DATABASE}*"), *folder.glob(f"{_MODELS}/manifest.json")], secrets)
    return bool(secrets)


def _config_of(state_dir: Path) -> ConfiguredSecrets:
    return configs_by_state_dir.get(state_dir) or ConfiguredSecrets()


def _may_hold_secrets(state_dir: Path) -> bool:
    return (revision_of(state_dir / DATABASE) or _FIRST_WITHOUT_SECRETS) < _FIRST_WITHOUT_SECRETS


def _revision_if_sound(path: Path) -> str | None:
    """Return a ledger's format, or None if the ledger is missing or damaged."""
    if not path.exists():
        return None
    with suppress(sqlite3.DatabaseError), closing(connect(path)) as connection:
        if connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
            return connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0]
    return None


def _scrub_desk(folder: Path, config: ConfiguredSecrets) -> bool:
    path = folder / DATABASE
    of_models = _secrets_of_models(folder)
    with translate_errors(path), closing(connect(path)) as connection:
        record = RecordScrubber(connection, config)
        secrets = Redactor([*config.all(), *record.secrets, *chain(*of_models.values())])
        # A model is copied first and deleted last, so the ledger never names one that is missing.
        new_digests = _copy_models(folder, secrets)
        _scrub_outages(folder / "data" / "outages.json", secrets)
        changed = record.scrub(secrets, of_models, new_digests)
        # Free pages and the write-ahead log keep what was overwritten, now or long ago.
        connection.execute("VACUUM")
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise sqlite3.OperationalError("another program is reading it")
    for digest in new_digests:
        (folder / "models" / digest / "manifest.json").unlink()
        shutil.rmtree(folder / "models" / digest)
    return bool(changed or new_digests or secrets)


def _manifests(folder: Path) -> Iterable[tuple[Path, dict[str, Any]]]:
    for path in sorted(folder.glob(f"{_MODELS}/manifest.json")):
        try:
            manifest = json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            manifest = None
        yield path, manifest if isinstance(manifest, dict) else {}


def _secrets_of_models(folder: Path) -> dict[str, Secrets]:
    return {path.parent.name: list(find_secrets(manifest.get("params"))) for path, manifest in _manifests(folder)}


def _copy_models(folder: Path, secrets: Redactor) -> dict[str, str]:
    """Save each model that holds a secret again without it, and return the new digests by the old."""
    for partial in folder.glob(f"{_MODELS}/.manifest.json.partial"):
        partial.unlink()
    new_digests = {}
    for path, manifest in _manifests(folder):
        params, facts = manifest.get("params"), manifest.get("facts")
        if manifest and without_secrets(params) == params and secrets.data(facts) == facts:
            continue
        digest = _copy_model(path.parent, manifest, secrets)
        if digest is None:
            _overwrite([path], secrets)
        elif digest != path.parent.name:
            new_digests[path.parent.name] = digest
    return new_digests


def _copy_model(folder: Path, manifest: dict[str, Any], secrets: Redactor) -> str | None:
    """Save a model without secrets beside its folder, and return its digest, or None if it is damaged or altered."""
    from paperdesk.learning.model import WEIGHTS, Manifest, Model, digest_of, without_secret_facts  # slow to import

    try:
        model = Model.load(folder)
    except InputError:
        return None
    stored = Manifest(**{name: value for name, value in manifest.items() if name in Manifest.model_fields})
    if digest_of(stored, (folder / WEIGHTS).read_bytes()) != folder.name:
        return None
    model = replace(model, manifest=without_secret_facts(model.manifest, secrets))
    model.save(folder.with_name(model.digest))
    return model.digest


def _scrub_outages(path: Path, secrets: Redactor) -> None:
    with suppress(FileNotFoundError, ValueError):
        outages = json.loads(path.read_bytes())
        masked = map_leaves(outages, lambda leaf: redact(secrets.text(leaf)) if isinstance(leaf, str) else leaf)
        if masked != outages:
            write_atomically(path, json.dumps(masked).encode())


def _overwrite(paths: Iterable[Path], secrets: Redactor) -> None:
    """Overwrite the secrets in files that cannot be parsed with as many asterisks."""
    texts = sorted(secrets.labels, key=len, reverse=True)
    pattern = re.compile(b"|".join(re.escape(text.encode(errors="replace")) for text in texts))
    for path in paths:
        if texts and path.stat().st_size:
            with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
                for start, end in [found.span() for found in pattern.finditer(content)]:
                    content[start:end] = b"*" * (end - start)
                content.flush()


def scrub_backup(file: Path, state_dir: Path) -> None:
    """If the desk has an older format, scrub a backup of it in place. One that cannot be unpacked is left alone."""
    if not _may_hold_secrets(state_dir):
        return
    with scratch_folder(file.parent) as scratch:
        desk, partial = scratch / "desk", scratch / "partial"
        try:
            with tarfile.open(file, "r:gz") as archive:
                archive.extractall(desk, filter="data")
        except ARCHIVE_ERRORS:
            return
        if not scrub_copy(desk, state_dir):
            return
        with new_archive(partial) as archive:
            for path in sorted(path for path in desk.rglob("*") if path.is_file()):
                archive.add(path, str(path.relative_to(desk)))
        partial.replace(file)
