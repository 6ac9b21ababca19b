"""YAML as kubectl parses it, through libyaml. It differs from PyYAML in which plain scalars are not strings."""

import json
import re
from collections.abc import Iterable
from typing import Any

import yaml

from tenantlane.apf.meta import Json

_TAG_PREFIX = "tag:yaml.org,2002:"
_DIGITS = "-+0123456789"
_IMPLICIT_RESOLVERS = (
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", "[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF", "yYnNtTfFoO"),
    ("int", "[-+]?(0b[01_]+|0o?[0-7_]+|0|[1-9][0-9_]*|0x[0-9a-fA-F_]+)", _DIGITS),
    ("float", r"[-+]?((\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF|nan|NaN|NAN))", _DIGITS + "."),
    ("merge", "<<", "<"),
)


class Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Convert keys to strings, as the conversion to JSON does."""
        mapping = super().construct_mapping(node, deep)
        return {key if type(key) is str else str(key).lower(): value for key, value in mapping.items()}


class _Dumper(yaml.CSafeDumper):
    """Quotes any string that either dialect would resolve to another type."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


Loader.yaml_implicit_resolvers = {}
Loader.bool_values = Loader.bool_values | {"y": True, "n": False}
for _name, _pattern, _first in _IMPLICIT_RESOLVERS:
    for _class in (Loader, _Dumper):
        _class.add_implicit_resolver(_TAG_PREFIX + _name, re.compile(f"^(?:{_pattern})$"), list(_first))


def join_surrogate_pairs(data: bytes) -> bytes:
    """JSON escapes an emoji as a surrogate pair, which YAML does not support: rewrite it as one 32-bit escape."""

    def join_pair(pair: re.Match[bytes]) -> bytes:
        return b"\\U%08x" % ord(json.loads(b'"%s"' % pair[0]))

    return re.sub(rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}", join_pair, data)


def to_yaml(manifests: Iterable[Json]) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
