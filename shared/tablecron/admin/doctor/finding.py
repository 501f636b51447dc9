"""The result of one check."""

from dataclasses import dataclass
from typing import Literal

from tablecron.model.accounts import HOME


@dataclass(frozen=True, slots=True)
class Finding:
    """Only a `fault` fails the command."""

    check: str
    result: Literal["ok", "warning", "fault"]
    detail: str
    remedy: str | None = None
    account: str = HOME
