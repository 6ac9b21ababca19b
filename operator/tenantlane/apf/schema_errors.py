"""Convert pydantic's errors on field names and types into errors with manifest field paths."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tenantlane.apf.flowcontrol_v1 import TIME_PATTERN
from tenantlane.apf.names import find_closest_name

FieldPath = tuple[str | int, ...]

_MESSAGES = {
    "missing": "is required",
    "model_type": "must be a mapping",
    "dict_type": "must be a mapping",
    "list_type": "must be a list",
    "string_type": "must be a string",
    "int_type": "must be an integer",
    "bool_type": "must be true or false",
}


class FieldError(NamedTuple):
    field: FieldPath
    message: str

    def __str__(self) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.field)
        return f"{path.removeprefix('.')}: {self.message}"


def validate_fields(value: Any, model: type[BaseModel], *path: str) -> list[FieldError]:
    """Validate as the server's strict decoder does: an unknown field is an error. `path` locates `value`."""
    try:
        model.model_validate(value, extra="forbid")
    except ValidationError as error:
        return to_field_errors(error, model, *path)
    return []


def to_field_errors(error: ValidationError, model: type[BaseModel], *path: str) -> list[FieldError]:
    return [
        FieldError((*path, *(part for part in entry["loc"] if part != "[key]")), _format_message(entry, model))
        for entry in error.errors(include_url=False)
    ]


def _format_message(entry: ErrorDetails, model: type[BaseModel]) -> str:
    error_type = entry["type"]
    if error_type == "extra_forbidden":
        suggestion = find_closest_name(str(entry["loc"][-1]), list(_get_field_types(model, entry["loc"][:-1])))
        return "unknown field" + (f" (did you mean {suggestion}?)" if suggestion else "")
    if error_type == "string_type" and not isinstance(entry["input"], dict | list | None):
        return "must be a string: put it in quotes"
    if entry.get("ctx", {}).get("pattern") == TIME_PATTERN:
        return "must be an RFC 3339 time"
    return _MESSAGES.get(error_type) or entry["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)


def _get_field_types(model: type[BaseModel], path: FieldPath) -> dict[str, Any]:
    """Return the field types, by name, of the model at `path`."""
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    for depth, step in enumerate(path, 1):
        if step in fields:
            return _get_field_types(next(_iter_models(fields[str(step)])), path[depth:])
    return fields


def _iter_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _iter_models(argument)
