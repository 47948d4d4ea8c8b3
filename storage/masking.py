"""Keeping an agent's secrets out of its recorded decisions and state, where the agent repeats them."""

import json
import re
from collections.abc import Iterable
from typing import Any

from paperdesk.redaction import MIN_LENGTH, Redactor, map_leaves, spellings
from paperdesk.secrets import HIDDEN

# A note arrives cut to its full length, at a point that depends on the length of the secrets in it. Cutting it
# shorter once they are masked gives the same note for any key.
_MASKED_NOTE_LENGTH = 250
_PLACEHOLDER = re.compile(r"\*\*\*\{([^{}]+)\}")
_NUMBER = "|number"


class RecordMasker:
    """Masks one agent's secrets, given as `find_secrets` yields them, in what the ledger records of that agent.

    In its state a placeholder such as `***{api_key}` names the parameter, so that the present value can be put back.
    """

    def __init__(self, secrets: Iterable[tuple[str, str | int | float]]) -> None:
        secrets = list(secrets)
        self._redactor = Redactor(secrets)
        self._texts = dict(spellings(secrets))

    def decision(self, note: str, detail: str | None) -> tuple[str, str | None]:
        """Return a decision's note and its JSON detail, without secrets in the note or the reasons."""
        if not self._redactor:
            return note, detail
        if detail and "because" in (parts := json.loads(detail)):
            because = self._redactor.data(parts["because"])
            if because != parts["because"]:
                detail = json.dumps(parts | {"because": because}, separators=(",", ":"))
        masked = self._redactor.text(note)
        if masked != note or self._ends_in_part_of_secret(note):
            note = masked[:_MASKED_NOTE_LENGTH]
        return note, detail

    def hide(self, state: Any) -> Any:
        """Return an agent's state with a placeholder for each secret."""
        return map_leaves(state, self._hide) if self._redactor else state

    def reveal(self, state: Any) -> Any:
        """Return a stored state with the present secrets in the place of their placeholders."""
        return map_leaves(state, self._reveal) if self._redactor else state

    def _ends_in_part_of_secret(self, note: str) -> bool:
        if len(note) <= _MASKED_NOTE_LENGTH:
            return False
        starts = (text[:length] for text in self._redactor.labels for length in range(MIN_LENGTH, len(text)))
        return note.endswith(tuple(starts))

    def _hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._redactor.text(value, _placeholder)
        label = self._redactor.label_of_number(value)
        return _placeholder(label + _NUMBER) if label else value

    def _reveal(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        whole = _PLACEHOLDER.fullmatch(value)
        if whole and whole[1].endswith(_NUMBER):
            try:
                return json.loads(self._texts[whole[1].removesuffix(_NUMBER)])
            except (KeyError, ValueError):  # the parameter is gone, or is no longer a number
                return value
        return _PLACEHOLDER.sub(lambda found: self._texts.get(found[1], found[0]), value)


def _placeholder(label: str) -> str:
    return f"{HIDDEN}{{{label}}}"
