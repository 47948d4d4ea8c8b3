"""The split of a study's dates into training, validation and test."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Self

from paperdesk import InputError, Panel
from paperdesk.evaluation.folds import first_test_row
from paperdesk.market.times import day_date


@dataclass(frozen=True)
class Split:
    """The dates on which a study trains, validates and tests."""

    first: date | None = None
    validate_from: date | None = None  # without it, each agent validates on its own share
    train_to: date | None = None
    test_from: date | None = None
    last: date | None = None

    def settled(self, panel: Panel, test_share: float) -> Self:
        """Return a copy whose missing dates are filled in from the panel, testing on its last `test_share`."""
        rows = panel.rows(self.first, self.last)
        days = panel.clock["day"]
        after_training = self.train_to and self.train_to + timedelta(days=1)
        border = first_test_row(panel, rows, test_share, self.test_from or after_training)
        if border == rows.start:
            raise InputError(f"{len(rows):,} bars are too few to train on some and test on others. Give a longer span.")
        first, before, test_from, last = (day_date(days[row]) for row in (rows[0], border - 1, border, rows[-1]))
        if self.train_to and self.train_to >= test_from:
            raise InputError(f"--train-to {self.train_to} reaches into the test from {test_from}. Give an earlier one.")
        return replace(self, first=first, train_to=self.train_to or before, test_from=test_from, last=last)

    def __str__(self) -> str:
        validated = f", validated from {self.validate_from}" if self.validate_from else ""
        return f"Trained on {self.first} to {self.train_to}{validated}, and tested on {self.test_from} to {self.last}."
