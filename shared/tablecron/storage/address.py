"""Where an account's three services are, and the secret that opens them."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import parse_qs, urlsplit

from tablecron.errors import ConfigError
from tablecron.settings import Settings, from_environment, is_endpoint

Service = Literal["table", "queue", "blob"]
SERVICES: tuple[Service, ...] = ("table", "queue", "blob")

# Every Azurite has this account and this key, which Microsoft publishes.
DEVELOPMENT_ACCOUNT = "devstoreaccount1"
DEVELOPMENT_KEY = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
_DEVELOPMENT_PORTS = {"blob": 10000, "queue": 10001, "table": 10002}
_PUBLIC_SUFFIX = "core.windows.net"
_COSMOS_HOST = re.compile(r"\.(table|queue|blob)\.cosmos(db)?\.|\.documents\.azure\.")
_NO_COSMOS = (
    "Cosmos DB is not supported, since it does not return rows in key order and has no queues or blobs:"
    " give the connection string or the endpoints of a storage account"
)


@dataclass(frozen=True, slots=True)
class Address:
    """`may_sign_in` is true if the settings name an account; only then is azure-identity asked."""

    endpoints: Mapping[Service, str]
    account: str | None
    key: str | None = field(default=None, repr=False)
    sas: str | None = field(default=None, repr=False)
    audience: str | None = None
    may_sign_in: bool = False


def find_address(settings: Settings) -> Address:
    if settings.connection_string is not None:
        parts = _parse(settings.connection_string.get_secret_value())
    elif settings.account is not None:
        parts = {"accountname": settings.account}
        if settings.sas is not None:
            parts["sharedaccesssignature"] = settings.sas.get_secret_value()
    else:
        raise ConfigError(
            "no storage is named: set TABLECRON_CONNECTION_STRING or TABLECRON_ACCOUNT,"
            " or run `tablecron dev` for a local one"
        )
    for service in SERVICES:
        if endpoint := getattr(settings, f"{service}_endpoint"):
            parts[f"{service}endpoint"] = endpoint
    return Address(
        endpoints={service: _endpoint(service, parts) for service in SERVICES},
        account=parts.get("accountname"),
        key=_key(parts),
        sas=_sas(parts),
        audience=settings.audience,
        may_sign_in=settings.account is not None,
    )


def other_address(home: Address, name: str) -> Address:
    """From the account's own connection string, or else beside home's address, for the same identity."""
    variable = f"TABLECRON_CONNECTION_STRING_{name.upper()}"
    if text := from_environment(f"connection_string_{name}"):
        try:
            return find_address(Settings(connection_string=text, audience=home.audience))
        except ConfigError as error:
            raise ConfigError(str(error).replace("TABLECRON_CONNECTION_STRING", variable)) from None
    first = f"https://{home.account}."
    if home.key or home.sas or not all(url.startswith(first) for url in home.endpoints.values()):
        raise ConfigError(f"set {variable} to its connection string")
    endpoints = {
        service: f"https://{name}.{url.removeprefix(first)}" for service, url in home.endpoints.items()
    }
    return replace(home, endpoints=endpoints, account=name)


def _malformed(problem: str) -> ConfigError:
    return ConfigError(
        f"the connection string {problem}; set TABLECRON_CONNECTION_STRING to the whole of the one"
        " under the storage account's Access keys, in quotes"
    )


def _parse(text: str) -> dict[str, str]:
    parts = {}
    # Docker's --env-file and cmd.exe's `set` leave the quotes in the value.
    for part in filter(str.strip, text.strip().strip("\"'").split(";")):
        name, equals, value = part.partition("=")
        if not equals or not name.strip().isalpha():
            raise _malformed("is not a list of Name=value parts")
        if value.strip():
            parts[name.strip().lower()] = value.strip()
    if "accountendpoint" in parts:
        raise ConfigError(_NO_COSMOS)
    if parts.get("usedevelopmentstorage", "").lower() == "true":
        endpoints = {
            f"{service}endpoint": f"http://127.0.0.1:{port}/{DEVELOPMENT_ACCOUNT}"
            for service, port in _DEVELOPMENT_PORTS.items()
        }
        return {"accountname": DEVELOPMENT_ACCOUNT, "accountkey": DEVELOPMENT_KEY, **endpoints, **parts}
    if not re.fullmatch(r"[a-z0-9]*", parts.get("accountname", "")):
        raise _malformed("has an AccountName that is not lower-case letters and digits")
    return parts


def _endpoint(service: Service, parts: Mapping[str, str]) -> str:
    url = parts.get(f"{service}endpoint")
    if url is None:
        if "accountname" not in parts:
            raise _malformed(f"has neither an AccountName nor a {service.title()}Endpoint")
        scheme = parts.get("defaultendpointsprotocol", "https").lower()
        url = f"{scheme}://{parts['accountname']}.{service}.{parts.get('endpointsuffix', _PUBLIC_SUFFIX)}"
    if not is_endpoint(url):
        raise _malformed(f"does not give a plain http:// or https:// URL for its {service.title()}Endpoint")
    split = urlsplit(url.rstrip("/"))
    if _COSMOS_HOST.search(split.hostname or ""):
        raise ConfigError(_NO_COSMOS)
    if split.hostname == "localhost" and split.scheme == "http":
        # The Tables SDK takes localhost on any port but 10002 for the Cosmos DB emulator.
        split = split._replace(netloc=split.netloc.lower().replace("localhost", "127.0.0.1"))
    return split.geturl()


def _key(parts: Mapping[str, str]) -> str | None:
    if (key := parts.get("accountkey")) is None:
        return None
    if "accountname" not in parts:
        raise _malformed("has an AccountKey but no AccountName")
    with suppress(ValueError):
        base64.b64decode(key, validate=True)
        return key
    raise _malformed("has an AccountKey that is cut short or is not base64")


def _sas(parts: Mapping[str, str]) -> str | None:
    if (sas := parts.get("sharedaccesssignature")) is None:
        return None
    sas = sas.strip().removeprefix("?")
    if "sig" not in parse_qs(sas) or not re.fullmatch(r"[!-~]+", sas) or re.search(r"[?#]", sas):
        raise ConfigError("the SAS must be a whole token, as in sv=...&sig=..., with no URL before it")
    return sas
