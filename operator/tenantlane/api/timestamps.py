"""Convert between Unix seconds, used in the program, and RFC 3339 strings, used in objects. Reads no clock."""

from functools import cache
from typing import Annotated, Any

from pydantic import AwareDatetime, BeforeValidator, PlainSerializer, TypeAdapter, WithJsonSchema


@cache
def _get_adapter() -> TypeAdapter[Any]:
    return TypeAdapter(AwareDatetime)


def parse_timestamp(time: str | float) -> float:
    """Return Unix seconds. Raises ValueError if `time` is not a timestamp."""
    return float(_get_adapter().validate_python(time).timestamp())


def format_timestamp(seconds: float) -> str:
    return str(_get_adapter().dump_python(_get_adapter().validate_python(int(seconds)), mode="json"))


Time = Annotated[
    float,
    BeforeValidator(parse_timestamp),
    PlainSerializer(format_timestamp),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
