"""What `data show`, `data import` and `data fetch` do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from paperdesk.arguments import Day, Names, PathLike, Progress, as_dates, as_market, as_names, as_path, quiet
from paperdesk.files.infer.hints import Hints
from paperdesk.files.summary import describe_dataset, import_and_check

from .results import Addition, Dataset


def show_data(path: PathLike, market: str, symbols: Names = None, **hints: Any) -> Dataset:
    """Describe a dataset or price files: what they hold, what was assumed, and which rows are defective.

    The `hints` are `symbol`, `columns`, `dates`, `decimal`, `zone`, `label`, `volume` and `prices`.
    """
    return Dataset(describe_dataset(as_path(path), as_market(market), as_names(symbols), Hints.checked(**hints)))


def import_data(
    paths: PathLike | Sequence[PathLike], market: str, out: PathLike, *, replace: bool = False, **hints: Any
) -> Addition:
    """Convert price files, or folders of them, into the dataset `out`, or add them to it. See `show_data` for hints."""
    files = [as_path(path) for path in ([paths] if isinstance(paths, Path | str) else paths)]
    return Addition(import_and_check(files, as_path(out), as_market(market), Hints.checked(**hints), replace, quiet))


def fetch_data(
    feed: Names,
    market: str,
    out: PathLike,
    symbols: Names = None,
    first: Day = None,
    last: Day = None,
    *,
    universe: str | None = None,
    interval: str | None = None,
    series: Names = None,
    news: bool = False,
    params: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    repair: bool = False,
    progress: Progress = quiet,
) -> Addition:
    """Download the dataset `out` from a feed, or top it up. A list of feeds falls back from each to the next."""
    from paperdesk.fetching.download import DownloadRequest, download

    from ..daemon.data.market_data import open_adapters
    from ..daemon.settings import Config

    wanted = as_market(market), interval, as_names(symbols), universe, as_names(series), news
    request = DownloadRequest(*wanted, *as_dates(first, last), repair)
    adapters = open_adapters(as_names(feed), dict(params or {}), Config(as_path(config)) if config else None)
    return Addition(download(as_path(out), adapters, request, progress))
