"""An SVG chart of latency over time, with the last line highlighted."""

import math

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 640, 76, 270


def draw_timeline(title, lines, marks):
    """`lines` has (time, latency) points in seconds by name, and `marks` has times by label."""
    times, latencies = zip(*(point for points in lines.values() for point in points), strict=True)
    first, last, max_latency = min(times), max(times), math.ceil(max(latencies))

    def scale_x(time):
        return round(_LEFT + (_RIGHT - _LEFT) * (time - first) / (last - first))

    def scale_y(latency):
        return round(_BOTTOM - (_BOTTOM - _TOP) * latency / max_latency)

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="660" height="304" style="font:13px sans-serif">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="16" y="28" font-size="16" font-weight="bold">{title}</text>',
    ]
    for latency in range(0, max_latency + 1, math.ceil(max_latency / 5)):
        parts.append(f'<path d="M{_LEFT} {scale_y(latency)}H{_RIGHT}" stroke="#e3e6ea"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{scale_y(latency) + 4}" text-anchor="end">{latency} s</text>')
    for time in range(0, round(last) + 1, 5):
        parts.append(f'<text x="{scale_x(time)}" y="{_BOTTOM + 20}" text-anchor="middle">{time} s</text>')
    for label, time in marks.items():
        parts.append(f'<path d="M{scale_x(time)} {_TOP - 6}V{_BOTTOM}" stroke="#444" stroke-dasharray="4"/>')
        parts.append(f'<text x="{scale_x(time)}" y="{_TOP - 12}" text-anchor="middle">{label}</text>')
    for index, (name, points) in enumerate(lines.items()):
        color = "#1a7f5a" if index == len(lines) - 1 else "#9aa3ad"
        path = " ".join(f"{scale_x(time)},{scale_y(latency)}" for time, latency in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="2"/>')
        parts.append(f'<text x="{_RIGHT}" y="{28 + 18 * index}" text-anchor="end" fill="{color}">{name}</text>')
    return "\n".join([*parts, "</svg>\n"])
