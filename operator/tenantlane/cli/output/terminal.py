"""Terminal output. Text from a cluster or a file is never interpreted as markup or escape codes."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import orjson
import typer

from tenantlane.cli.output.layout import layout_table, wrap_text
from tenantlane.text import escape_unprintable

if TYPE_CHECKING:
    from rich.text import Text


def get_output_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def print_message(text: str = "", color: str | None = None, *, bold: bool = False) -> None:
    typer.secho("\n".join(wrap_text(escape_unprintable(text), get_output_width())), fg=color, bold=bold or None)


def print_verbatim(text: str, *, bold: bool = False) -> None:
    """Print without wrapping, for a line that is pasted into a shell or a file."""
    typer.secho(escape_unprintable(text), bold=bold or None)


def print_heading(text: str) -> None:
    print_message()
    print_message(text, bold=True)


def print_error(text: str, label: str = "error") -> None:
    typer.echo(f"{label}: {escape_unprintable(text)}", err=True)


def print_json(data: Any) -> None:
    try:
        typer.echo(orjson.dumps(data, option=orjson.OPT_INDENT_2))
    except orjson.JSONEncodeError:  # a file name or an argument that is not UTF-8
        typer.echo(json.dumps(data, indent=2, ensure_ascii=False).encode(errors="replace"))


def format_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> list["Text"]:
    return layout_table(columns, rows, get_output_width())


def print_lines(lines: Iterable["Text"]) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    with console.capture() as captured:
        console.print(Text("\n").join(lines))
    print(captured.get(), end="", flush=True)


def format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
