"""Loading a service config, with its overrides from the environment and its models."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from streamhmm.config.broker import BrokerConfig
from streamhmm.config.service import Config
from streamhmm.config.setup import Setup
from streamhmm.errors import InputError
from streamhmm.model.model import Model
from streamhmm.schema import Section, located, read_toml

_PREFIX = "STREAMHMM_"
_TEXT_KEYS = ("password", "token", "username")  # which may look like a TOML list, but never are

_Section = TypeVar("_Section", bound=Section)


class Loaded(NamedTuple):
    config: Config
    setup: Setup


def load(path: Path) -> Loaded:
    config, models = load_config(path), {}
    with located(path):
        for name, decoder in config.decoders.items():
            with located(f"decoders.{name}.model"):
                models[name] = Model.load(decoder.model)
            if decoder.learn and decoder.learn.candidate.resolve() in _model_files(config):
                raise InputError(
                    f"decoders.{name}.learn.candidate: would overwrite a running model"
                )
        return Loaded(config, Setup.of(config, models))


def load_config(path: Path) -> Config:
    """Without the models, which need not exist yet."""
    table = read_toml(path)
    with _overridden(table, path):
        return _rooted(Config.model_validate(table), path.absolute().parent)


def load_broker(url: str | None) -> BrokerConfig:
    """For a tool that is run with no config. The environment can still give a login."""
    table: dict[str, Any] = {"broker": {}}
    with _overridden(table, "--broker"):
        return BrokerConfig.model_validate(table["broker"] | ({"url": url} if url else {}))


@contextmanager
def _overridden(table: dict[str, Any], source: object) -> Iterator[None]:
    overrides = {
        name: text for name, text in os.environ.items() if name.startswith(_PREFIX) and "__" in name
    }
    with located(f"{source} (with {', '.join(sorted(overrides))})" if overrides else source):
        for name, text in overrides.items():
            _override(table, name.removeprefix(_PREFIX).split("__"), text)
        yield


def _model_files(config: Config) -> set[Path]:
    return {decoder.model.resolve() for decoder in config.decoders.values()}


def _override(table: Any, keys: list[str], text: str) -> None:
    if not isinstance(table, dict):
        raise InputError(f"there is no table to hold {keys[0].lower()!r}")
    # A variable's name has no letter case or hyphen of its own.
    key = next(
        (k for k in table if k.upper().replace("-", "_") == keys[0].upper()), keys[0].lower()
    )
    if len(keys) > 1:
        _override(table.setdefault(key, {}), keys[1:], text)
        return
    table[key] = text
    if text.startswith("[") and not key.endswith(_TEXT_KEYS):
        with suppress(tomllib.TOMLDecodeError):  # an IPv6 address starts so too
            table[key] = tomllib.loads(f"list = {text}")["list"]


def _rooted(section: _Section, folder: Path) -> _Section:
    """The same, with every path taken from `folder`."""

    def rooted(value: object) -> object:
        if isinstance(value, Path):
            return folder / value.expanduser()
        if isinstance(value, Mapping):
            return {key: rooted(each) for key, each in value.items()}
        return _rooted(value, folder) if isinstance(value, Section) else value

    changed = {key: new for key, value in section if (new := rooted(value)) is not value}
    return section.model_copy(update=changed)
