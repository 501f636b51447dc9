"""Where another account's address comes from."""

import pytest

from tablecron import ConfigError
from tablecron.settings import Settings
from tablecron.storage.address import SERVICES, find_address, other_address


def endpoints(pattern):
    return {f"{service}_endpoint": pattern.format(service) for service in SERVICES}


def test_an_identity_reaches_the_other_account_in_the_same_cloud():
    home = find_address(Settings(account="one", **endpoints("https://one.{}.core.usgovcloudapi.net")))
    other = other_address(home, "two")
    assert (other.account, other.may_sign_in) == ("two", True)
    assert other.endpoints["table"] == "https://two.table.core.usgovcloudapi.net"


@pytest.mark.parametrize(
    "home",
    [
        {"connection_string": "AccountName=one;AccountKey=c2VjcmV0"},
        {"account": "one", "sas": "sv=1&sig=secret"},
        {"account": "one", **endpoints("https://{}.example.com")},
    ],
)
def test_homes_key_or_own_endpoint_is_never_used_for_another_account(home, monkeypatch):
    address = find_address(Settings(**home))
    with pytest.raises(ConfigError, match="set TABLECRON_CONNECTION_STRING_TWO"):
        other_address(address, "two")
    monkeypatch.setenv("TABLECRON_CONNECTION_STRING_TWO", "AccountName=real;AccountKey=b3RoZXI=")
    assert other_address(address, "two").key == "b3RoZXI="


def test_a_bad_connection_string_names_its_variable_and_not_its_text(monkeypatch):
    monkeypatch.setenv("TABLECRON_CONNECTION_STRING_TWO", "AccountName=two;AccountKey=secret!")
    with pytest.raises(ConfigError, match="set TABLECRON_CONNECTION_STRING_TWO to") as raised:
        other_address(find_address(Settings(account="one")), "two")
    assert "secret" not in str(raised.value)
