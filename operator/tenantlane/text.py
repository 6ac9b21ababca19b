"""Format text for terminals and logs. Text from clusters and files is untrusted, and must be escaped."""


def escape_unprintable(text: str) -> str:
    """Escape control characters, including newlines."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
