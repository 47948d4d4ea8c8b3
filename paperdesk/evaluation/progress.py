from ..learning.training import Progress

_PARTS, _TRAINING_PARTS = 10_000, 8_500


class ProgressTracker:
    """Progress over jobs, and within the one that trains in this process."""

    def __init__(self, jobs: int, progress: Progress) -> None:
        self._most, self._progress, self._done, self._part = jobs * _PARTS, progress, 0, 0

    def within(self, done: int, most: int, remark: str) -> None:
        self._part = max(self._part, _TRAINING_PARTS * done // max(most, done, 1))
        self._report(remark)

    def advance(self, jobs: int = 1, remark: str = "") -> None:
        self._done, self._part = self._done + jobs * _PARTS, 0
        self._report(remark)

    def _report(self, remark: str) -> None:
        self._progress(min(self._done + self._part, self._most), self._most, remark)
