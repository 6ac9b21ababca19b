"""An SVG bar chart with the last bar highlighted."""

from benchmarks.common import format_seconds

_LEFT, _MAX_WIDTH, _TOP, _ROW_HEIGHT = 130, 440, 48, 34


def draw_bar_chart(title, bars):
    height = _TOP + _ROW_HEIGHT * len(bars) + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{height}" style="font:14px sans-serif">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="16" y="28" font-size="16" font-weight="bold">{title}</text>',
    ]
    for index, (name, value) in enumerate(bars.items()):
        top, width = _TOP + index * _ROW_HEIGHT, _MAX_WIDTH * value / max(bars.values())
        color = "#1a7f5a" if index == len(bars) - 1 else "#9aa3ad"
        lines += [
            f'<text x="{_LEFT - 10}" y="{top + 17}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{width:.0f}" height="24" fill="{color}"/>',
            f'<text x="{_LEFT + width + 8:.0f}" y="{top + 17}">{format_seconds(value)}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
