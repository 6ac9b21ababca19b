"""A titled table, for a terminal or for Markdown, and the merging of similar rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tenantlane.cli.output.layout import COLUMN_PREFIXES
from tenantlane.cli.output.terminal import format_table, print_heading, print_lines
from tenantlane.guardrails.rules import finding
from tenantlane.text import escape_unprintable

MAX_MARKDOWN_ROWS = 40
"""For each table, so that a comment stays under GitHub's limit of 65,536 characters."""

_MAX_LISTED_NAMES = 3

Row = Sequence[object]


class Section(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: list[Row]


def format_names(names: Iterable[str]) -> str:
    """List the first few names. Names of one kind, such as `Group a` and `Group b`, state the kind once."""
    first, *others = dict.fromkeys(names)
    kind = f"{first.partition(' ')[0]} "
    kind *= all(name.startswith(kind) for name in others)
    return finding.join_names([first, *(name.removeprefix(kind) for name in others)], _MAX_LISTED_NAMES)


def merge_rows(rows: Iterable[Row], key: Callable[[Row], Hashable] = lambda row: tuple(row[1:])) -> list[Row]:
    """Merge rows of equal `key`, by default every cell but the first. A merged cell lists its distinct values."""
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return [[format_names(map(str, cells)) for cells in zip(*group, strict=True)] for group in groups.values()]


def print_section(section: Section) -> None:
    print_heading(section.title if section.rows else f"{section.title}: none")
    if section.rows:
        print_lines(format_table(section.columns, section.rows))


def format_markdown_table(section: Section) -> Iterator[str]:
    title, columns, rows = section
    if rows:
        yield f"\n### {title}\n"
        yield "| " + " | ".join(column.lstrip(COLUMN_PREFIXES).capitalize() for column in columns) + " |"
        yield "|" + "|".join("---:" if column[0] == ">" else "---" for column in columns) + "|"
        yield from ("| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows[:MAX_MARKDOWN_ROWS])
    if len(rows) > MAX_MARKDOWN_ROWS:
        yield f"\nAnd {len(rows) - MAX_MARKDOWN_ROWS:,} more."


def escape_markdown(cell: object) -> str:
    """Put each word that could be markup, a link or a mention in a code span."""

    def format_code_span(word: re.Match[str]) -> str:
        return "`" + word[0].replace("`", "'").replace("\\", "\\\\").replace("|", "\\|") + "`"

    text = escape_unprintable(str(cell))[:500]
    return " ".join(
        re.sub(r"^.*(?:[][\\`*_<>|&~@#$!]|://|www\.|:\w+:).*$", format_code_span, word) for word in text.split(" ")
    )
