"""Settings: a flag beats the environment, which beats `tablecron.toml`."""

import difflib
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import ByteSize, Field, HttpUrl, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from tablecron.errors import ConfigError
from tablecron.recurrence import parse_duration

CONFIG_FILE = Path("tablecron.toml")
_PREFIX = "TABLECRON_"
_DECLARATIONS = ("schedules", "pipelines", "tasks")
_ENDPOINTS = ("table_endpoint", "queue_endpoint", "blob_endpoint")
_DAY = 86_400
_URL = "an http:// or https:// URL with no query"


class Settings(BaseSettings):
    """Checked settings. Building one reads neither the environment nor a file: see `load_settings`."""

    model_config = SettingsConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    # A description completes the error "<name> must be ...". Errors never quote a value,
    # since a secret may have been pasted into any setting.
    connection_string: SecretStr | None = Field(default=None, description="text")
    account: str | None = Field(
        default=None, pattern=r"^[a-z0-9]{3,24}$", description="3 to 24 lower-case letters or digits"
    )
    sas: SecretStr | None = Field(default=None, description="text")
    table_endpoint: str | None = Field(default=None, description=_URL)
    queue_endpoint: str | None = Field(default=None, description=_URL)
    blob_endpoint: str | None = Field(default=None, description=_URL)
    audience: str | None = Field(default=None, description="text")
    namespace: str = Field(
        default="tablecron",
        pattern=r"^[A-Za-z][A-Za-z0-9]{0,19}$",
        description="a letter and then letters or digits, at most 20 in all",
    )
    accounts: str | None = Field(
        default=None,
        pattern=r"^ *[A-Za-z0-9]{1,24} *(, *[A-Za-z0-9]{1,24} *)*$",
        description="names of accounts with commas between them, such as home,eu2",
    )
    app: str | None = Field(default=None, description="text, as in module:attribute")
    concurrency: int = Field(default=32, ge=1, le=10_000, description="a whole number from 1 to 10000")
    processes: int = Field(default=1, ge=1, le=256, description="a whole number from 1 to 256")
    max_runs: int | None = Field(default=None, ge=1, description="a whole number, 1 or more")
    max_memory: ByteSize | None = Field(
        default=None, ge=10**7, description="a size from 10MB, such as 500MB or 2GiB"
    )
    claim_seconds: int = Field(default=30, ge=5, le=_DAY, description=f"a whole number from 5 to {_DAY}")
    shutdown_grace: float = Field(
        default=25.0, ge=0, le=7 * _DAY, description="a duration from 0s to 7d, such as 25s"
    )
    history_retention: float = Field(
        default=30.0 * _DAY, ge=1, le=36_500 * _DAY, description="a duration from 1s to 36500d, such as 30d"
    )
    alert_url: SecretStr | None = Field(default=None, description="an http:// or https:// URL")
    heartbeat_url: SecretStr | None = Field(default=None, description="an http:// or https:// URL")
    config: Path | None = Field(default=None, description="a path")

    def __init__(self, **values: Any) -> None:
        for name in values:
            _require_known(name, list(Settings.model_fields))
        try:
            super().__init__(**values)
        except ValidationError as error:
            problem = _explain(error)
        else:
            return
        raise ConfigError(problem)  # Outside the handler: pydantic's error holds the values.

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)

    @property
    def names_storage(self) -> bool:
        return self.connection_string is not None or self.account is not None

    @field_validator("accounts", mode="before")
    @classmethod
    def _join_names(cls, value: object) -> object:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    @property
    def account_names(self) -> list[str]:
        return self.accounts.lower().replace(" ", "").split(",") if self.accounts else []

    def serves(self, account: str) -> bool:
        return self.accounts is None or account in self.account_names

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError("no setting is a switch")
        return value

    @field_validator("shutdown_grace", "history_retention", mode="before")
    @classmethod
    def _to_seconds(cls, value: Any) -> float:
        return parse_duration(value)

    @field_validator("max_memory", mode="before")
    @classmethod
    def _in_megabytes_unless_said(cls, value: object) -> object:
        return f"{value}MB" if str(value).strip().isdecimal() else value

    @field_validator("namespace")
    @classmethod
    def _to_lower_case(cls, value: str) -> str:
        return value.lower()

    @field_validator(*_ENDPOINTS)
    @classmethod
    def _check_endpoint(cls, value: str | None) -> str | None:
        if value is not None and not is_endpoint(value):
            raise ValueError(_URL)
        return value

    @field_validator("alert_url", "heartbeat_url")
    @classmethod
    def _check_webhook(cls, value: SecretStr | None) -> SecretStr | None:
        if value is not None:
            HttpUrl(value.get_secret_value())
        return value

    @model_validator(mode="after")
    def _check_sign_in(self) -> Self:
        endpoints = [name for name in _ENDPOINTS if getattr(self, name) is not None]
        if self.connection_string is not None and self.account is not None:
            raise ValueError(f"set {_label('connection_string')} or {_label('account')}, not both")
        if self.sas is not None and self.account is None:
            raise ValueError(f"{_label('sas')} needs {_label('account')}")
        if endpoints and not self.names_storage:
            raise ValueError(f"{_label(endpoints[0])} needs {_label('account')}")
        # The rest would go to the public cloud, where the name may be a stranger's account.
        if self.account is not None and 0 < len(endpoints) < len(_ENDPOINTS):
            raise ValueError(f"with an account, set all of {', '.join(_ENDPOINTS)} or none")
        return self


def is_endpoint(text: str) -> bool:
    """Whether this is a service's URL, with nothing in it that could be a secret."""
    try:
        url = urlsplit(text)
        reachable = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return reachable and text.isprintable() and not re.search(r"[\s?#@;]", text)


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Gather settings from flags that are not None, the environment and the file, in that order."""
    names = [name for name in Settings.model_fields if name != "config"]
    path = config or _find_config()
    values = read_config(path) if path else {}
    for name in values:
        _require_known(name, [*names, *_DECLARATIONS], where=f" in {path}")
    values = {name: value for name, value in values.items() if name in names and value != ""}
    values |= {name: value for name in names if (value := from_environment(name))}
    values |= {name: value for name, value in flags.items() if value is not None}
    return Settings(**values, config=path)


def read_config(path: Path) -> dict[str, Any]:
    """The whole TOML file, in UTF-8 or in the UTF-16 that Windows PowerShell writes."""
    try:
        data = Path(path).read_bytes()
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
    except UnicodeDecodeError:
        problem = f"{path} is not text; save it as UTF-8"
    except ValueError as error:
        problem = f"{path} is not valid TOML: {error}"
    except RecursionError:
        problem = f"{path} is nested too deeply"
    raise ConfigError(problem)  # Outside the handlers: their errors hold the file's text.


def _find_config() -> Path | None:
    if named := from_environment("config"):
        return Path(named)
    return CONFIG_FILE if CONFIG_FILE.exists() else None


def from_environment(name: str) -> str:
    return os.environ.get(_PREFIX + name.upper(), "").strip().lstrip("\ufeff")


def _require_known(name: str, known: list[str], where: str = "") -> None:
    if name in known:
        return
    close = difflib.get_close_matches(name[:100].lower().removeprefix(_PREFIX.lower()), known, n=1)
    hint = f"did you mean {close[0]}?" if close else f"the settings are {', '.join(known)}"
    raise ConfigError(f"unknown setting {name[:40]!r}{where}; {hint}")


def _label(name: str) -> str:
    return f"{name} ({_PREFIX}{name.upper()})"


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    if not first["loc"]:
        return str(first["ctx"]["error"])
    name = str(first["loc"][0])
    return f"{_label(name)} must be {Settings.model_fields[name].description}"
