"""The config file."""

import ipaddress
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

from msgspec import Meta
from msgspec.structs import replace

from detector.accounts import Account, AccountDirectory, OrganizationSettings
from detector.correlation.fold import Rules
from detector.policy.documents import as_list
from detector.receivers.settings import LogSettings, ReceiverSettings
from detector.report.run_links import RunLink
from detector.rules.loading import load_rules
from detector.sources.settings import SourceSettings
from detector.util.durations import DAY, Duration
from detector.util.errors import UserError
from detector.util.settings import Named, Settings, Text, Url
from detector.util.yamlfile import convert, read_yaml

AccountId = Annotated[str, Meta(pattern=r"^\d{12}$")]
HeaderName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$")]

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_LISTEN = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:]*)):(?P<port>\d{1,5})")
_SQLITE = "sqlite:///"
_STORE = re.compile(rf"{_SQLITE}(?!(:memory:)?\Z)|postgres(ql)?(\+psycopg)?://")


class IamSettings(Settings, frozen=True):
    role: Text | None = None
    """The role to assume: a name, the same in each account, or an ARN with `{account}` in it."""
    external_id: Text | None = None
    accounts: list[AccountId] = []
    recheck_every: Duration = Duration(30)

    def accounts_to_read(self, own: str, directory: AccountDirectory) -> list[str]:
        """The listed accounts, or else the credentials' own and, given a role, all the others."""
        return sorted(set(self.accounts) or {own, *(directory.active if self.role else ())})


class DrillSettings(Settings, frozen=True):
    """Where drills are scheduled, and how often, so that one that is overdue is an alert."""

    accounts: Annotated[list[AccountId], Meta(min_length=1)]
    every: Duration = Duration(DAY)


class Config(Settings, frozen=True, dict=True):
    SECRETS = ("token", "write_token")

    listen: str = "127.0.0.1:9743"
    store: str = f"{_SQLITE}detector.db"
    hold: Duration = Duration(30)
    history: Duration = Duration(400 * DAY)
    usage: bool = True
    token: Text | None = None
    write_token: Text | None = None
    user_header: HeaderName | None = None
    external_url: Url | None = None
    run_links: list[RunLink] = []
    sources: list[SourceSettings] = []
    receivers: list[ReceiverSettings] = []
    accounts: dict[AccountId, Account | Text] = {}
    organization: OrganizationSettings | None = None
    without_heartbeats: list[Text] = []
    rules: list[Text] | Text = []
    overrides: dict[str, dict[str, Any]] = {}
    iam: IamSettings | None = None
    drills: DrillSettings | None = None

    def __post_init__(self) -> None:
        match = _LISTEN.fullmatch(self.listen)
        if match is None or int(match["port"]) > 65535:
            raise ValueError("listen: Expected HOST:PORT, such as 127.0.0.1:9743")
        if not _STORE.match(self.store):
            raise ValueError("store: Expected sqlite:///FILE or postgresql://...")
        if self.history < 30 * DAY:
            raise ValueError("history: Expected at least 30d, as incidents are judged by it")
        if self.write_token and self.write_token == self.token:
            raise ValueError("write_token: Expected another than `token`, which is read-only")
        _require_unique_names("sources", self.sources)
        _require_unique_names("receivers", self.receivers)

    @property
    def address(self) -> tuple[str, int]:
        match = _LISTEN.fullmatch(self.listen)
        assert match is not None
        return match["v6"] or match["host"] or "0.0.0.0", int(match["port"])

    @property
    def is_on_loopback(self) -> bool:
        return is_loopback(self.address[0])

    @cached_property
    def directory(self) -> AccountDirectory:
        """The accounts' names and labels. Whoever opens the store teaches it the organisation."""
        return AccountDirectory(self.accounts, self.organization, self.without_heartbeats)

    def load_rules(self, more_folders: Sequence[Path] = ()) -> Rules:
        return load_rules([*map(Path, as_list(self.rules)), *more_folders], self.overrides)

    def secrets(self) -> list[str]:
        parts = (*self.sources, *self.receivers)
        password = re.search(r"://[^:/]*:(.+)@|[?&]password=([^&]+)", self.store)
        spellings = [spelling for spelling in password.groups() if spelling] if password else []
        return [
            *super().secrets(),
            *(secret for part in parts for secret in part.secrets()),
            *spellings,
            *map(unquote, spellings),
        ]


def load_config(path: Path) -> Config:
    return _build(_read(path), path)


def chosen_rules(folders: list[Path] | None, config_file: Path | None) -> Rules:
    """The built-in rules and those in `folders`, with the config's rules and overrides if given."""
    config = _load_only(config_file, "rules", "overrides") if config_file else Config()
    return config.load_rules(folders or ())


def keeps_usage(config_file: Path | None) -> bool:
    return config_file is None or _load_only(config_file, "usage").usage


def load_account_names(path: Path) -> dict[str, str]:
    return _load_only(path, "accounts").directory.names


def load_store_url(path: Path) -> str:
    return _load_only(path, "store").store


def _load_only(path: Path, *keys: str) -> Config:
    """A config from only these keys of the file, so that the secrets need not be at hand."""
    return _build({key: value for key, value in _read(path).items() if key in keys}, path)


def _read(path: Path) -> dict[str, Any]:
    source = read_yaml(path) or {}
    if not isinstance(source, dict):
        raise UserError(f"{path}: Expected a map of keys such as `sources` and `receivers`")
    return source


def _build(source: dict[str, Any], path: Path) -> Config:
    """The config, with paths relative to its folder, so every command finds the same store."""
    switched: dict[str, Any] = {
        key: None if source[key] is False else {}
        for key in source.keys() & {"iam", "organization"}
        if source[key] is None or isinstance(source[key], bool)
    }
    # Another key with nothing under it is what is left when its lines are commented out.
    source = {key: value for key, value in source.items() if value is not None} | switched
    config: Config = convert(_expand(source, path, ""), Config, path)
    folder = path.absolute().parent
    store = config.store
    if store.startswith(_SQLITE):
        store = f"{_SQLITE}{folder / store.removeprefix(_SQLITE)}"
    return replace(
        config,
        store=store,
        rules=[str(folder / rules) for rules in as_list(config.rules)],
        receivers=config.receivers or [LogSettings()],
        sources=[source.relative_to(folder) for source in config.sources],
    )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _expand(value: Any, path: Path, key: str) -> Any:
    """Fills in `${NAME}` after parsing, so that no value can change the file's structure."""
    if isinstance(value, dict):
        return {name: _expand(item, path, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, path, f"{key}[{index}]") for index, item in enumerate(value)]

    def fill(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        # A secret made from a file often ends in a newline.
        if not (filled := os.environ.get(name, "").strip()):
            raise UserError(f"{path}: {key[1:]}: the environment variable {name} is not set")
        return filled

    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value


def _require_unique_names(key: str, parts: Sequence[Named]) -> None:
    names = [part.name for part in parts]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{key}: two are named `{name}`; give each a `name` of its own")
