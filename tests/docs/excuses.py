"""What the manual shows and tests do not run, each with its reason. Anything else has to run."""

import re

_SIGNS_IN = r"TABLECRON_ACCOUNT|--account\b|\baccount\s*=|azure\.identity"
_ASKS_FOR_A_TOKEN = "it signs in, and so would ask for a token"

# Matched against a block's language, a line break and its text. Its `tablecron` lines are still followed.
_BLOCKS = {
    _SIGNS_IN: _ASKS_FOR_A_TOKEN,
    r"^az ": "az needs an Azure subscription",
    r"\$\(az ": "what follows needs the answer of az",
    r"^docker ": "it needs a Docker engine",
    r"(^|\| )kubectl ": "it needs a cluster",
    r"\Apowershell$": "it needs Windows",
    r"^make ": "make installs packages, and runs this very suite",
    r"^python -m benchmarks\b": "benchmarks are slow, and need an idle machine",
    r"^from azure\.monitor\b": "it sends to Azure Monitor",
    r"^export TABLECRON_DASHBOARD_TOKEN=": "the token is for listening beyond loopback",
    r'^\{"kind": "schedule_paused"': "it is an alert, which tests/end_to_end/test_alerts.py receives",
    r"\Amermaid$": "it is a diagram",
    r"\A(nginx|sql)$": "it is for the reader's own proxy or database",
}

# Matched against a `tablecron` line, which the real command line then parses and does not run.
_COMMANDS = {
    _SIGNS_IN: _ASKS_FOR_A_TOKEN,
    r"--(http-)?host\b": "tests listen on loopback only",
    r"^tablecron (accounts add|tenants move)": "tests/end_to_end/test_two_accounts.py has a second account",
    r"^tablecron demo$": "tests/end_to_end/test_demo.py takes the whole tour",
}


def excuse_for_block(block):
    return _reason(_BLOCKS, f"{block.language}\n{block.text}")


def excuse_for_command(line):
    return _reason(_COMMANDS, line)


def _reason(rules, text):
    return next((reason for rule, reason in rules.items() if re.search(rule, text, re.MULTILINE)), None)
