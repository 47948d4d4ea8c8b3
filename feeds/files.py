from pathlib import Path

from paperdesk.feed import Feed, Want
from paperdesk.files.dataset import Dataset, read_dataset


class FilesFeed(Feed):
    """A dataset, a price file or a folder of them. It is read again whenever a file changes."""

    class Params(Feed.Params):
        path: Path

    def fetch(self, want: Want, start: int, end: int) -> Dataset:
        return read_dataset(self.params.path, want.market, want.symbols, want.universe, news=want.news)

    def version(self) -> object:
        path: Path = self.params.path
        stats = [file.stat() for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.exists()]
        return [(stat.st_mtime_ns, stat.st_size) for stat in stats]
