"""Lenient parsing of stored objects, whose CRD may be newer than this program. Files are parsed strictly."""

import copy
from typing import Any, TypeVar

from pydantic import ValidationError

from tenantlane.apf.meta import Json
from tenantlane.api.base import Model

M = TypeVar("M", bound=Model)


def parse_lenient(model: type[M], data: Json, *, skip_values: bool = False) -> tuple[M, tuple[str, ...]]:
    """Return the parsed model, and the paths of the unknown fields that were skipped.

    With `skip_values`, a known field with an invalid value is skipped too, and gets its default.
    """
    skipped: list[str] = []
    while True:
        try:
            return model.model_validate(data), tuple(dict.fromkeys(skipped))
        except ValidationError as error:
            paths = [e["loc"] for e in error.errors() if e["loc"] and (skip_values or e["type"] == "extra_forbidden")]
            if not paths:
                raise
            data = data if skipped else copy.deepcopy(data)
            skipped.append(_delete_path(data, paths[0]))


def _delete_path(node: Any, path: tuple[str | int, ...]) -> str:
    """Delete the deepest existing element of `path` from `node`, and return its dotted path."""
    key, *rest = path
    child = node[key]
    if rest and (isinstance(child, list) or (isinstance(child, dict) and rest[0] in child)):
        subpath = _delete_path(child, tuple(rest))
    else:
        del node[key]
        subpath = ""
    return ".".join(part for part in (key, subpath) if part and isinstance(part, str))
