"""The `tablecron` command: finds a subcommand, and turns a mistake into one line and an exit code."""

import difflib
import io
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import NoReturn

import click
from click.exceptions import NoArgsIsHelpError
from click.shell_completion import CompletionItem

from tablecron_cli import stopping

# Each command's place under `commands/` and its line in the help, so that the help imports none of them.
SECTIONS = {
    "Try it": {
        "demo": ("demo", "Take a short tour on a local Azurite."),
        "dev": ("dev", "Run your app and the dashboard on a local Azurite."),
        "next": ("next", "Explain a schedule and list its next times."),
        "exec": ("exec", "Run one task in the foreground, with no storage."),
    },
    "Run nodes": {
        "serve": ("node:serve", "Run a worker and a scheduler in one process."),
        "scheduler": ("node:scheduler", "Run only a scheduler, which needs no app."),
        "worker": ("node:worker", "Run only a worker."),
    },
    "Manage work": {
        "schedules": ("schedules", "Create, edit, list, import and export schedules."),
        "apply": ("apply", "Write the schedules declared in tablecron.toml."),
        "enqueue": ("enqueue", "Add a one-off job."),
        "runs": ("runs", "List, cancel, retry and dismiss runs."),
        "batches": ("batches", "List, show and cancel batches."),
        "tenants": ("tenants", "Limit, pause, move or erase a tenant."),
        "pause": ("pause:pause", "Hold back the runs of a queue or a task."),
        "resume": ("pause:resume", "Start them again."),
    },
    "See what happens": {
        "status": ("status", "Show the leader, workers, backlog and failures."),
        "failures": ("failures", "Group the failed runs by task and error."),
        "history": ("history", "List attempts, skips and edits, newest first."),
        "why": ("why", "Say why an occurrence ran, ran late or did not run."),
        "dashboard": ("dashboard", "Serve the web dashboard."),
        "workers": ("workers", "List the live nodes."),
        "leases": ("leases", "Show who leads, or break a lease."),
        "queues": ("queues", "Show the queues and their messages."),
        "locks": ("locks", "List the locks that are held."),
    },
    "Operate": {
        "doctor": ("doctor", "Check the connection, rights, clock and rows."),
        "accounts": ("accounts", "List the storage accounts, or add one."),
        "scale": ("scale", "Show or change the shards and the width of queues."),
        "upgrade": ("upgrade", "Move the deployment to the newest stored format."),
        "completion": ("completion", "Print the script for a shell's tab completion."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
NODES = ("serve", "scheduler", "worker", "dev")
_INTERRUPTED = 130


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(
            import_module(f"tablecron_cli.commands.{module}"), attribute or "command"
        )
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        command = self.get_command(ctx, name)
        if command is None and not ctx.resilient_parsing:
            close = difflib.get_close_matches(name[:40], COMMANDS, n=1)
            ctx.fail(f"No such command {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        return name, command, args[1:]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, (_, line) in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [name for name in COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name][1]) for name in names), *options]


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tablecron", message="tablecron %(version)s")
def tablecron() -> None:
    """Run recurring tasks with nothing but an Azure Storage account.

    Name storage with TABLECRON_CONNECTION_STRING or TABLECRON_ACCOUNT, or start `tablecron dev`.
    """


def main(args: Sequence[str] | None = None, settings: Mapping[str, object] | None = None) -> NoReturn:
    args = sys.argv[1:] if args is None else args
    if args and args[0] in NODES:
        stopping.exit_on_signal()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A task's print must not wait in a buffer, nor a customer's name fail in a legacy code page.
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    sys.exit(run(args, settings))


def run(args: Sequence[str], settings: Mapping[str, object] | None = None) -> int:
    """Run a command line and return its exit code. `settings` rank below flags, and above the environment."""
    try:
        # With `windows_expand_args`, the stars of a cron line would become file names.
        code = tablecron.main(
            list(args), "tablecron", obj=settings, standalone_mode=False, windows_expand_args=False
        )
    except NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.Abort:
        return _INTERRUPTED
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        message = error.format_message()
        return _fail(message + ("" if message.endswith((".", "?", "?)")) else ".") + hint, error.exit_code)
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except Exception as error:
        if (mistake := _mistake_in(error)) is None:
            raise
        return _fail(str(mistake) or type(mistake).__name__, 1)
    return code if isinstance(code, int) else 0


def _mistake_in(error: BaseException) -> BaseException | None:
    """The error that the user can mend, or None for a fault of ours, which keeps its traceback."""
    from tablecron.errors import TablecronError

    if isinstance(error, BaseExceptionGroup):
        found = [_mistake_in(each) for each in error.exceptions]
        return found[0] if all(found) else None
    return error if isinstance(error, TablecronError | OSError) else None


def _fail(message: str, code: int) -> int:
    from tablecron_cli import output

    output.note(f"Error: {' '.join(line.strip() for line in message.splitlines())}")
    return code
