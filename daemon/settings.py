"""The schema of the daemon's config file, and its loading with overrides from PAPERDESK_ environment variables."""

import json
import os
import re
import tomllib
from datetime import date, time
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from paperdesk.broker.terms import Terms
from paperdesk.errors import InputError, suggest
from paperdesk.evaluation.retrain_policy import RetrainPolicy
from paperdesk.input_limits import MAX_DEPTH, TOO_DEEP, is_too_deep, locate
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import interval_name, parse_interval, parse_moment
from paperdesk.market.venues import Market
from paperdesk.settings import Names, StrictModel, validated

from ..storage import BACKUPS
from ..storage.scrubbing.configured import ConfiguredSecrets, configs_by_state_dir

FEED_KEYS = "feed", "series", "news"
_MAX_CONFIG_BYTES = 4_000_000
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
# tomllib's time and memory grow with the square of the number of parts in a key, so this is looked for first.
_DEEP_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}", re.MULTILINE)


def _interval(text: str) -> str:
    try:
        return interval_name(parse_interval(text))
    except InputError as error:
        raise ValueError(str(error)) from None


def plugin_name(name: str) -> str:
    """Return a plugin's name without outer spaces, and in lower case unless it is a `file.py:Class`."""
    return name.strip() if ".py" in name else name.strip().lower()


def _day(value: Any) -> Any:
    try:
        return parse_moment(str(value), "the holiday").date()
    except InputError as error:
        raise ValueError(str(error)) from None


Day = Annotated[date, BeforeValidator(_day)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_SplitAtSpaces = BeforeValidator(lambda value: value.split() if isinstance(value, str) else value)


class RetrainSettings(RetrainPolicy):
    """When an account's model is retrained, within what limits, and how a challenger is tested before it trades."""

    shadow_days: NonNegativeInt = 0  # how long a winner first trades in a shadow account
    keep: NonNegativeInt = 3  # how many of the newest challengers that never traded stay on disk
    memory_gb: PositiveFloat = 2.7  # for any training; this fits in the unit's 4 GB beside 1.2 GB of trading
    hours: PositiveFloat = 12.0  # after which a training is given up


class AccountSettings(Terms):
    """One `[accounts.NAME]` table of the config: the agent, its market and data, and the terms on which it trades."""

    agent: Annotated[str, AfterValidator(plugin_name)]
    feed: Annotated[Names, Field(min_length=1)]  # in order of fallback
    fields: Path | None = None  # a `fields` table, beside any that the feed has
    series: Names = ()  # the feeds for macro series, if not those for bars
    news: Names = ()  # the feeds for news, if not a local one for bars
    market: Annotated[Market, AnyCase]
    interval: Annotated[str, AfterValidator(_interval)] = "1d"
    symbols: Names = ()
    universe: str | None = None
    # A symbol, a series or "equal", instead of holding all of the account's symbols.
    benchmark: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    costs: Annotated[Literal["market", "none"], AnyCase] = "market"
    model: Path | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    timeout: PositiveFloat = 60.0  # seconds that the agent may take for one bar
    memory_gb: PositiveFloat = 1.0  # by which the agent may grow while it trades; within one call, twice as much
    train_days: PositiveInt | None = None  # the history to train on; by default six years, or 120 days if intraday
    retrain: RetrainSettings = Field(default_factory=RetrainSettings)

    @model_validator(mode="after")
    def _one_choice_of_symbols(self) -> Self:
        if self.symbols and self.universe:
            raise ValueError("it has both symbols and a universe. Keep one of them.")
        return self

    @property
    def chosen_symbols(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(canonical_symbol(symbol, self.market) for symbol in self.symbols))


class FeedSettings(StrictModel):
    """One `[feeds.NAME]` table of the config. Keys other than these are passed to the feed plugin to check."""

    model_config = ConfigDict(extra="allow")
    plugin: str
    settle: NonNegativeFloat | None = None  # seconds after its close at which a bar is final
    patience: NonNegativeFloat | None = None  # seconds after its close for which a missing bar is waited for


class NotifySettings(StrictModel):
    """Where alerts are sent, and when the daily digest is."""

    urls: Annotated[tuple[SecretStr, ...], _SplitAtSpaces] = ()  # in apprise's notation
    digest_at: time | None = time(22)  # UTC


class BackupSettings(StrictModel):
    """How often the daemon backs itself up, where to, and how many of those backups it keeps."""

    enabled: bool = True
    every_hours: PositiveFloat = 24.0
    keep: PositiveInt = 7  # the newest ones
    keep_weekly: NonNegativeInt = 4  # older ones, each from another week
    folder: Path | None = None  # by default, in the state folder


class VerdictSettings(StrictModel):
    """How the desk judges its accounts."""

    backtest: bool = True  # false spares an agent that is costly to run its replay on earlier dates


class Settings(StrictModel):
    """The validated contents of the daemon's config file."""

    state_dir: Path = Path("state")
    # Market holidays to add to the built-in calendars.
    holidays: dict[Annotated[Market, AnyCase], tuple[Day, ...]] = Field(default_factory=dict)
    notify: NotifySettings = Field(default_factory=NotifySettings)
    backup: BackupSettings = Field(default_factory=BackupSettings)
    verdicts: VerdictSettings = Field(default_factory=VerdictSettings)
    feeds: dict[str, FeedSettings] = Field(default_factory=dict)
    accounts: dict[Annotated[str, Field(min_length=1, max_length=64)], AccountSettings] = Field(default_factory=dict)

    def holidays_of(self, market: Market) -> tuple[date, ...]:
        return self.holidays.get(market, ())

    @model_validator(mode="after")
    def _feeds_exist(self) -> Self:
        """Check that each feed which an account names is defined, ignoring case, and adopt the defined spelling."""
        spellings = {feed.lower(): feed for feed in self.feeds} | {feed: feed for feed in self.feeds}

        def spelled(feed: str, account: str) -> str:
            found = spellings.get(feed) or spellings.get(feed.lower())
            if found is None:
                raise ValueError(f"accounts.{account}: there is no [feeds.{feed}]. {suggest(feed, self.feeds)}")
            return found

        for name, account in self.accounts.items():
            chains = {key: tuple(spelled(feed, name) for feed in getattr(account, key)) for key in FEED_KEYS}
            self.accounts[name] = account.model_copy(update=chains)
        return self


class _Overridden(Settings, BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PAPERDESK_", env_nested_delimiter="__")

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[PydanticBaseSettingsSource, ...]:
        return sources["env_settings"], sources["init_settings"]  # the environment overrides the file


class Config:
    """A loaded config file: its validated settings, and the folder against which their relative paths are resolved."""

    def __init__(self, path: Path, environment: bool = True) -> None:
        values = _read_toml(path)
        try:
            self.settings: Settings = validated(_Overridden if environment else Settings, values, str(path))
        except (SettingsError, RecursionError) as error:
            fix = f"Write tables and lists as JSON, nested at most {MAX_DEPTH} deep."
            cause = "it is nested too deep" if isinstance(error, RecursionError) else error
            raise InputError(f"A PAPERDESK_ variable cannot be read: {cause}. {fix}") from None
        self.path, self.folder = path, path.absolute().parent
        self.state_dir = locate(self.settings.state_dir, self.folder, f"{path}: state_dir")
        if os.path.lexists(self.state_dir) and not self.state_dir.is_dir():
            raise InputError(f"{path}: state_dir: {self.state_dir} is a file or a broken link. Name a folder.")
        # This folder is not looked at here, since no command should wait for a backup disk.
        backup_folder = self.settings.backup.folder
        self.backup_dir = self.folder / backup_folder.expanduser() if backup_folder else self.state_dir / BACKUPS
        configs_by_state_dir[self.state_dir] = ConfiguredSecrets(
            self.folder, self.settings.accounts, self.settings.feeds
        )


def _read_toml(path: Path) -> dict[str, Any]:
    """Return the values in a config file. Raise InputError if it is unreadable, invalid, too large or too deep."""
    locate(path.absolute(), Path(), "--config")
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_CONFIG_BYTES + 1)
    except OSError as error:
        fix = "Name a config with --config, or write one with `paperdesk init`."
        raise InputError(f"{path} cannot be read ({error.strerror}). {fix}") from None
    if len(content) > _MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over {_MAX_CONFIG_BYTES / 1e6:g} MB, the limit for a config. Check --config.")
    # The byte order mark decides. Guessing a code page could misread a name, so only comments may be in one.
    text = content.decode(json.detect_encoding(content), "replace")
    too_deep = InputError(f"{path}: {TOO_DEEP}")
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        values = tomllib.loads(text)
        if is_too_deep(values):
            raise too_deep
        if "\N{REPLACEMENT CHARACTER}" in str(values):
            raise InputError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.")
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path} is not valid TOML: {error}. Text needs quotes, as in agent = "hold".') from None
    except ValueError:
        raise InputError(f"{path} has a number with thousands of digits. Correct it.") from None
    return values
