"""Running the data checks on an imported dataset, a few symbols at a time so that memory stays small."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, SymbolError
from ..market.build import build_panel
from ..market.symbols import ticker_of
from ..market.venues import Market
from .action_columns import combined_actions
from .dataset import Dataset, find_files, read_side_table
from .imported import BARS_FILE, read_metadata, stored_bars

_MAX_REFUSALS = 10  # each takes another pass over its part of the bars


class Findings(NamedTuple):
    """The warnings and the errors that the data checks give for a dataset."""

    inconsistencies: list[str]  # as `data show` lists them
    refusals: list[str]  # the errors that loading it would end with


def check_imported(folder: Path, market: Market) -> Findings:
    """Return the warnings and errors of an imported dataset, checking a few symbols at a time to save memory."""
    metadata = read_metadata(folder / BARS_FILE)
    assert metadata
    _, paths = find_files(folder, news=False)
    tables = {name: read_side_table(paths[name], name, market) for name in ("actions", "securities") if name in paths}
    actions = combined_actions([tables.get("actions")], metadata.adjusted)
    findings = Findings([], [])
    for bars in stored_bars(folder / BARS_FILE):
        times = bars["time"].dt.tz_localize(None).astype("M8[s]")
        dataset = Dataset(bars.assign(time=times), actions=actions, securities=tables.get("securities"))
        _check_bars(dataset, market, metadata.interval, findings)
    return Findings(*(list(dict.fromkeys(lines)) for lines in findings))


def _check_bars(dataset: Dataset, market: Market, interval: int, findings: Findings) -> None:
    """Add what the data checks find in a dataset to `findings`. After a refusal, check the other symbols again."""
    while len(dataset.bars) and len(findings.refusals) < _MAX_REFUSALS:
        try:
            findings.inconsistencies.extend(build_panel(dataset, market, interval=interval).inconsistencies)
            return
        except InputError as error:
            findings.refusals.append(str(error))
            symbols = error.symbols if isinstance(error, SymbolError) else ()
            is_refused = dataset.bars["symbol"].isin([ticker_of(symbol) for symbol in symbols]).to_numpy()
            if not is_refused.any():
                return
            rest = dataset.bars.loc[~is_refused]
            dataset = replace(dataset, bars=rest.assign(symbol=rest["symbol"].cat.remove_unused_categories()))
