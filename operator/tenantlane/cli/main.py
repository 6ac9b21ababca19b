"""The `tenantlane` command. Exit status 0: success; 1: findings or a rejected plan; 2: an error."""

import gc
import io
import os
import signal
import sys
import traceback
from typing import Annotated

import typer

from tenantlane import __version__
from tenantlane.cli import options
from tenantlane.cli.command_table import LazyCommandGroup
from tenantlane.cli.output.terminal import print_error
from tenantlane.errors import ToolError

app = typer.Typer(
    cls=LazyCommandGroup,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"tenantlane {__version__}")
        raise typer.Exit


@app.callback()
def _apply_global_options(
    invocation: typer.Context,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Give each tenant a lane in Kubernetes API Priority and Fairness, and find APF misconfigurations."""
    if invocation.invoked_subcommand != "run":
        gc.set_threshold(20_000)  # a command's objects live until it exits, so frequent collections free nothing
    # As in kubectl, these two may also come before the command.
    invocation.default_map = {str(invocation.invoked_subcommand): {"kubeconfig": kubeconfig, "context": context}}


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as on Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale cannot encode
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # plugin discovery reads every package's metadata
    try:
        app()
    except (ToolError, OSError) as error:
        print_error(" ".join(str(error).split()))
        sys.exit(2)
    except Exception:  # a bug, and Python's own exit status of 1 would read as "findings"
        traceback.print_exc()
        sys.exit(2)
