"""Fits text and tables to a width. No line break is inserted in a name or a command, so both can be copied."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tenantlane.text import escape_unprintable

if TYPE_CHECKING:
    from rich.text import Text

COLUMN_PREFIXES = ">~?"
"""Before a heading: > is right-aligned, ~ is prose that may be wrapped, ? is a graphic that may be omitted."""

_GAP, _MIN_WRAP_WIDTH, _MAX_FIRST_COLUMN_RATIO = "  ", 30, 0.6
_UNBREAKABLE = re.compile(r" *(?:`[^`]*`\S*|tenantlane (?:contain|release) .*|\S+)")
_HANGING_INDENT = re.compile(r" *(?:- |\w+:  +)?")


def wrap_text(text: str, width: int) -> list[str]:
    """Wrap at spaces outside commands, with a hanging indent. A word longer than `width` overflows."""
    if len(text) <= width:
        return [text]
    indent = " " * len(_HANGING_INDENT.findall(text)[0])
    lines = [""]
    for word in _UNBREAKABLE.findall(text):
        if lines[-1].strip(" -") and len(lines[-1] + word) > width:
            lines.append(indent[: max(2, width - len(word.lstrip()))] + word.lstrip())
        else:
            lines[-1] += word
    return lines


def layout_table(columns: Sequence[str], rows: Iterable[Sequence[object]], width: int) -> list["Text"]:
    """Align the columns that fit in `width`, and put the others under each row as `HEADING: value`."""
    from rich.text import Text  # `lint` and --help do not import rich

    header = [Text(column.lstrip(COLUMN_PREFIXES), "bold") for column in columns]
    body = [[cell if isinstance(cell, Text) else Text(escape_unprintable(str(cell))) for cell in row] for row in rows]
    widths = _choose_widths(columns, [header, *body], width)
    lines = []
    for row in (header, *body):
        line = Text()
        for index, column_width in widths.items():
            cell, offset = row[index], line.cell_len
            if cell.cell_len > column_width and index:
                *parts, last = wrap_text(cell.plain, column_width)
                for part in parts:
                    lines.append(line + part)
                    line = Text(" " * offset)
                cell = Text(last)
            elif cell.cell_len > column_width:
                lines += map(Text, wrap_text(cell.plain, width)) if columns[0][:1] == "~" else [cell]
                cell = Text()
            padding = " " * (column_width - cell.cell_len)
            line = Text.assemble(line, *((padding, cell) if columns[index][:1] == ">" else (cell, padding)), _GAP)
        line.rstrip()
        details: list[str] = []
        for index, column in enumerate(columns if row is not header else ()):
            if index not in widths and column[:1] != "?" and row[index].plain not in ("", "-"):
                details += _append_detail(details.pop() if details else "", column, row[index].plain, width)
        lines += [line] * bool(line) + [Text(detail) for detail in details]
    return lines


def _choose_widths(columns: Sequence[str], rows: Sequence[Sequence["Text"]], width: int) -> dict[int, int]:
    """Return the aligned columns' widths by index. A first cell that exceeds its width gets a line of its own."""
    needed = [max(cell.cell_len for cell in cells) for cells in zip(*rows, strict=True)]
    if sum(needed) + len(_GAP) * (len(columns) - 1) <= width:
        return dict(enumerate(needed))
    values = [{row[index].plain for row in rows[1:]} - {"", "-"} for index in range(len(columns))]
    first_widths = [row[0].cell_len for row in rows]

    def allocate_widths(first_width: int) -> dict[int, int]:
        """Numbers have priority over text, and text over graphics."""
        widths = {0: first_width}
        for index in sorted(range(1, len(columns)), key=lambda i: {">": 0, "?": 2}.get(columns[i][:1], 1)):
            available = width - sum(widths.values()) - len(_GAP) * len(widths)
            can_wrap = columns[index][:1] == "~" and index == len(columns) - 1 and available >= _MIN_WRAP_WIDTH
            lines = (line for value in values[index] for line in wrap_text(value, available))
            if values[index] and (needed[index] <= available or (can_wrap and max(map(len, lines)) <= available)):
                widths[index] = min(needed[index], available)
        return dict(sorted(widths.items()))

    def count_extra_lines(widths: dict[int, int]) -> int:
        has_details = any(values[i] and i not in widths and name[:1] != "?" for i, name in enumerate(columns))
        return sum(cell_width > widths[0] for cell_width in first_widths) + (len(rows) - 1) * has_details

    candidates = {first_widths[0], *(n for n in first_widths if first_widths[0] < n <= width * _MAX_FIRST_COLUMN_RATIO)}
    return min(map(allocate_widths, sorted(candidates, reverse=True)), key=count_extra_lines)


def _append_detail(line: str, column: str, value: str, width: int) -> list[str]:
    label = f"{_GAP}{column.lstrip(COLUMN_PREFIXES)}:"
    if len(joined := f"{line}{label} {value}") <= width:
        return [joined]
    if column[:1] == "~":
        return [line] * bool(line) + wrap_text(f"{label} {value}", width)
    return [line] * bool(line) + ([f"{label} {value}"] if len(label + value) < width else [label, _GAP + value])
