"""The `ccxt` feed: spot candles from any crypto exchange that the ccxt library supports."""

import re
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.remote import RemoteFeed, Throttled, Unavailable
from paperdesk.files.dataset import Dataset
from paperdesk.market.times import DAY, interval_name
from paperdesk.market.venues import Market

from .frames import OHLCV, bar_table, clip_to_available
from .http_client import HttpClient

_PAGE_SIZES = {"binance": 1000, "binanceus": 1000, "okx": 300, "kraken": 720, "coinbase": 300}
_SAFE_PAGE_SIZE = 100  # a larger page than the exchange allows would skip candles after an empty one
# These take no start time, and answer with their newest candles.
_NEWEST_ONLY = ("bitrue", "bitteam", "bittrade", "deepcoin", "gemini", "nado", "p2b", "phemex", "weex")
_BARS_KEPT = {"kraken": 720} | dict.fromkeys(_NEWEST_ONLY, _SAFE_PAGE_SIZE)
_MAX_FEE = 0.05  # some descriptions give a percentage where ccxt means a fraction


class _ExchangeClient(HttpClient):
    def check_reply(self, url: str, reply: Any) -> None:
        super().check_reply(url, reply)
        # ccxt would read a web page as no markets or no candles, and drop rows without a time.
        try:
            body = reply.json()
        except ValueError:
            raise Unavailable(f"{self.name} sent something other than JSON (HTTP {reply.status_code}).") from None
        if isinstance(body, list) and any(isinstance(row, list) and None in row[:1] for row in body):
            raise Unavailable(f"{self.name} sent candles without values.")


class CcxtFeed(RemoteFeed):
    """Fetches spot candles, with each pair's step, tick, minimum order and fee, from one exchange."""

    class Params(RemoteFeed.Params):
        exchange: str = "binance"

    markets = ("crypto",)
    probe_symbols: ClassVar = {"crypto": "BTC/USDT"}

    def __init__(self, params: Any = None, cache: Path | None = None) -> None:
        super().__init__(params, cache)
        self._name: str = self.params.exchange.strip().lower()
        self._http = _ExchangeClient(self._name, self.params)
        self._markets_day: int | None = None

    @property
    def intervals(self) -> dict[int, int | None]:  # pyright: ignore[reportIncompatibleVariableOverride]
        bar_count = _BARS_KEPT.get(self._name)
        return {interval: bar_count and bar_count * interval for interval in self._timeframes}

    def bars(self, market: Market, symbol: str, interval: int, start: int, end: int) -> Dataset:
        start, end, notes = clip_to_available(self._name, self.intervals, interval, start, end)
        pair = self._pair(symbol)
        if pair["active"] is False:
            notes += (f"{self._name} no longer trades {symbol}, so no new bars will come.",)
        rows = pd.DataFrame(self._candles(symbol, interval, start, end), columns=["time", *OHLCV])
        rows["time"] = rows["time"].to_numpy("i8").astype("datetime64[ms]")
        fee = self._client.fees["trading"].get("taker") if pair["taker"] is None else pair["taker"]
        if fee is not None and not 0 <= fee <= _MAX_FEE:
            notes += (f"ccxt gives {self._name} a fee of {fee:.0%}, which cannot be right, so the default applies.",)
            fee = None
        facts = {
            "step": self._step_of(pair["precision"]["amount"]),
            "tick": self._step_of(pair["precision"]["price"]),
            "min_notional": pair["limits"]["cost"]["min"],
            "taker_fee": fee,
        }
        securities = pd.DataFrame({"symbol": [symbol]}).join(pd.DataFrame([facts], dtype=float))
        return Dataset(bar_table(rows, market, symbol, interval, start, end), securities=securities, skipped=notes)

    @cached_property
    def _client(self) -> Any:
        import ccxt

        if self._name not in ccxt.exchanges:
            raise InputError(f"ccxt has no exchange {self._name!r}. {suggest(self._name, ccxt.exchanges)}")
        client = getattr(ccxt, self._name)({"requests_trust_env": True})
        _load_spot_markets_only(client.options.get("fetchMarkets"))
        if not (client.has.get("spot") and client.has.get("fetchOHLCV") and client.timeframes):
            raise InputError(f"{self._name} has no spot candles. Choose another exchange, such as binance.")
        return client

    @cached_property
    def _timeframes(self) -> dict[int, str]:
        names = [name for name in self._client.timeframes if re.fullmatch(r"[1-9]\d*[smhd]", name)]
        lengths = {name: self._client.parse_timeframe(name) for name in names}
        return {seconds: name for name, seconds in lengths.items() if DAY % seconds == 0}

    def _step_of(self, precision: float | None) -> float | None:
        """Return the increment that a ccxt precision means, or None if it is absent or counts significant digits."""
        from ccxt.base.decimal_to_precision import DECIMAL_PLACES, TICK_SIZE

        if precision is not None and self._client.precisionMode == DECIMAL_PLACES:
            return 10.0**-precision
        return precision if self._client.precisionMode == TICK_SIZE else None

    def _pair(self, symbol: str) -> dict[str, Any]:
        today = int(time.time()) // DAY
        if self._markets_day != today:
            self._call(self._load_markets)
            self._markets_day = today
        pairs = {name: pair for name, pair in self._client.markets.items() if pair["spot"]}
        if symbol not in pairs:
            raise InputError(f"{self._name} has no spot pair {symbol!r}. {suggest(symbol, pairs)}")
        return pairs[symbol]

    def _load_markets(self) -> None:
        if not self._client.load_markets(reload=True):
            raise Unavailable(f"{self._name} sent an empty list of markets.")

    def _candles(self, symbol: str, interval: int, start: int, end: int) -> list[list[float]]:
        candles = []
        cursor = -(-start // interval) * interval  # rounded up to a bar's label
        while cursor <= end:
            size = _PAGE_SIZES.get(self._name, _SAFE_PAGE_SIZE)
            if self._name not in _NEWEST_ONLY:  # there, a smaller page would not reach back to the cursor
                size = min(size, (end - cursor) // interval + 1)
            page = self._call(partial(self._page, symbol, interval, cursor, size))
            candles += page
            # Neither a short page nor an empty one is the end: some exchanges answer for a fixed window.
            newest = max((candle[0] // 1000 for candle in page), default=cursor + (size - 1) * interval)
            cursor = max(newest, cursor) + interval
        if candles and all(candle[0] % (interval * 1000) for candle in candles):
            raise InputError(
                f"{self._name}'s {interval_name(interval)} candles are not aligned with midnight UTC. "
                "Use a shorter interval or another exchange."
            )
        return candles

    def _page(self, symbol: str, interval: int, since: int, size: int) -> list[list[float]]:
        page = self._client.fetch_ohlcv(symbol, self._timeframes[interval], since * 1000, size)
        if any(None in candle[:5] for candle in page):
            raise Unavailable(f"{self._name} sent candles without values.")
        return [candle[:6] for candle in page]

    def _call(self, function: Callable[[], Any]) -> Any:
        """Return the result of a ccxt call, raising its rate limits as Throttled and its refusals as InputError."""
        from ccxt.base import errors

        def translated() -> Any:
            try:
                return function()
            except (errors.DDoSProtection, errors.RateLimitExceeded):
                raise Throttled(f"{self._name} is refusing requests for now.") from None
            except (errors.AuthenticationError, errors.ArgumentsRequired, errors.NotSupported) as error:
                raise InputError(
                    f"{self._name} gives no spot candles without a key or options of its own ({type(error).__name__}). "
                    "Choose another exchange, such as binance."
                ) from None
            except errors.BadSymbol:
                raise InputError(f"{self._name} no longer knows the pair. Remove it from the symbols.") from None

        return self._http.call(translated)


def _load_spot_markets_only(options: Any) -> None:
    """Restrict an exchange's `fetchMarkets` options to spot markets, since derivatives are served by other hosts."""
    types = options.get("types") if isinstance(options, dict) else None
    if isinstance(types, list) and "spot" in types:
        options["types"] = ["spot"]
    elif isinstance(types, dict):
        options["types"] = {name: name == "spot" for name in types}
