"""The request attributes that rules match on, and a rule as a box: the Cartesian product of one value list each.

A rule distinguishes finitely many values. So in each dimension it suffices to test the values that a box lists, with
`*` representing a value that no rule lists: any rule that matches that value matches every other value too.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import Any

from tenantlane.apf.identity import Identity, get_ancestry, get_identities
from tenantlane.apf.match import get_path_prefix, matches_value
from tenantlane.apf.objects import PathRule, ResourceRule, Rule
from tenantlane.apf.request import PATH_VERBS, RESOURCE_VERBS, SPECIAL_SEGMENTS, Request, parse_request
from tenantlane.errors import ToolError

Values = tuple[Any, ...]
Box = tuple[Values, ...]
"""The value list of each dimension, indexed by `Dimension.position`. The box contains every combination."""

_SHAPES = tuple(product(RESOURCE_VERBS, (False, True)))
"""Each (verb, namespaced) pair. Not every resource has every shape: `pods/status` cannot be listed."""
SHAPE_BITS = len(_SHAPES)
ALL_SHAPES = (1 << SHAPE_BITS) - 1

MAX_PATH_SEGMENTS = 256
"""Each segment of a path costs one prefix lookup."""
_NARROWER = "narrower"


class RuleComplexityError(ToolError):
    """The search exceeded its limit. Box coverage is NP-hard in general, and an approximate result could mislead."""

    def __init__(self) -> None:
        super().__init__(
            "some FlowSchemas' rules are too complex to compare within the step limit: "
            "run `tenantlane lint` to see which, and give them fewer or shorter lists"
        )


class Dimension:
    """A list of names, or `*` for all. A BoxIndex stores boxes by `get_index_keys`; the other methods query it."""

    def __init__(self, position: int) -> None:
        self.position = position

    def get_index_keys(self, values: Values) -> Iterable[Hashable]:
        return values if "*" in values else (*values, (_NARROWER,))

    def get_containing_keys(self, value: Any) -> Iterable[Any]:
        """Return the keys of the boxes that contain `value`."""
        return value, "*"

    def get_narrower_keys(self, values: Values) -> Iterable[Hashable]:
        """Return the keys of the boxes that may match a proper subset of one of `values`."""
        return [(_NARROWER,)] if "*" in values else ()

    def get_candidates(self, values: Values) -> Iterable[Any]:
        """Return the values that the search must test."""
        return values

    def get_enclosing_values(self, values: Values) -> Values:
        """Return a few values such that a box that contains them all contains all of `values`."""
        return ("*",)

    def get_invalid_shapes(self, value: Any) -> int:
        """Return a bitmask of the invalid shapes with `value`. Over a valid request's values, the masks AND to 0."""
        return ALL_SHAPES


class _IdentityDimension(Dimension):
    def get_index_keys(self, values: Values) -> Iterable[Hashable]:
        parents = {identity[:-1] for identity in values}
        return *values, *{(_NARROWER, node) for parent in parents for node in get_ancestry(parent)}

    def get_containing_keys(self, value: Identity) -> Iterable[Any]:
        return get_ancestry(value)

    def get_narrower_keys(self, values: Values) -> Iterable[Hashable]:
        return [(_NARROWER, identity) for identity in values]

    def get_enclosing_values(self, values: Values) -> Values:
        low, high = get_ancestry(min(values)), get_ancestry(max(values))
        return (max((node for node in low if node in high), default=()),)


class _GroupDimension(Dimension):
    def get_candidates(self, values: Values) -> Iterable[str]:
        return [name for name in values if "/" not in name]


class _ResourceDimension(Dimension):
    def get_invalid_shapes(self, value: str) -> int:
        if "/" not in value and value not in SPECIAL_SEGMENTS:
            return 0
        return _get_invalid_shapes("/".join(s if s in SPECIAL_SEGMENTS else "x" for s in value.split("/", 3)))


class _VerbDimension(Dimension):
    """A box enumerates its verbs: `*` is expanded."""

    def get_invalid_shapes(self, value: str) -> int:
        return 0b11 << _SHAPES.index((value, False)) if value in RESOURCE_VERBS else 0


class _NamespaceDimension(Dimension):
    """The empty name is the cluster scope, which `*` does not include."""

    def get_containing_keys(self, value: str) -> Iterable[Any]:
        return (value, "*") if value else (value,)

    def get_enclosing_values(self, values: Values) -> Values:
        return ("*", "") if values[0] == "" else ("*",)

    def get_invalid_shapes(self, value: str) -> int:
        return ALL_SHAPES // 0b11 << bool(value)  # every other bit


class _PathDimension(Dimension):
    def get_index_keys(self, values: Values) -> Iterable[Hashable]:
        return {*super().get_index_keys(values), *map(get_path_prefix, values)}

    def get_containing_keys(self, value: str) -> Iterable[Any]:
        if value.count("/") > MAX_PATH_SEGMENTS:
            raise RuleComplexityError
        return value, *(value[: slash.end()] for slash in re.finditer("/", value))

    def get_narrower_keys(self, values: Values) -> Iterable[Hashable]:
        return [(_NARROWER,)]

    def get_candidates(self, values: Values) -> Iterable[str]:
        paths = (path for url in values for path in ("/version" if url == "*" else url, get_path_prefix(url)))
        return (p for p in paths if "*" not in p and (r := parse_request("GET", p)).path and not r.bypasses_apf)

    def get_enclosing_values(self, values: Values) -> Values:
        return ("/",)

    def get_invalid_shapes(self, value: str) -> int:
        return 0


IDENTITY, GROUP, RESOURCE = _IdentityDimension(0), _GroupDimension(1), _ResourceDimension(2)
VERB, NAMESPACE, PATH = _VerbDimension(3), _NamespaceDimension(4), _PathDimension(5)


def get_dimensions(box: Box) -> tuple[Dimension, ...]:
    return (IDENTITY, PATH, VERB) if box[PATH.position] else (IDENTITY, GROUP, RESOURCE, VERB, NAMESPACE)


def build_boxes(rules: Iterable[Rule]) -> list[Box]:
    """Build one box per resource rule and non-resource rule. Equal lists are interned, so `id` compares them."""
    interned: dict[Values, Values] = {}
    boxes: list[Box] = []
    for rule in rules:
        clients = tuple(dict.fromkeys(identity for subject in rule.subjects for identity in get_identities(subject)))
        clients = interned.setdefault(clients, clients)
        for part in rule.resource_rules + rule.path_rules:
            boxes.append((clients, *[interned.setdefault(values, values) for values in _get_value_lists(part)]))
    return boxes


def can_match(part: ResourceRule | PathRule) -> bool:
    """Whether any request that APF classifies matches `part`."""
    groups, resources, verbs, namespaces, urls = _get_value_lists(part)
    if urls:
        return bool(verbs) and any(PATH.get_candidates(urls))
    shapes = sum(map(VERB.get_invalid_shapes, verbs)) & sum(set(map(NAMESPACE.get_invalid_shapes, namespaces)))
    return bool(GROUP.get_candidates(groups)) and any(shapes & ~RESOURCE.get_invalid_shapes(name) for name in resources)


def _get_value_lists(part: ResourceRule | PathRule) -> Box:
    if isinstance(part, PathRule):
        return (), (), _expand_verbs(part.verbs, PATH_VERBS), (), part.urls
    namespaces = ("", *part.namespaces) if part.cluster_scope else part.namespaces
    return part.api_groups, part.resources, _expand_verbs(part.verbs, RESOURCE_VERBS), namespaces, ()


@lru_cache(maxsize=256)
def _expand_verbs(verbs: tuple[str, ...], valid_verbs: Sequence[str]) -> Values:
    return tuple(verb for verb in valid_verbs if matches_value(verbs, verb))


@cache
def _get_invalid_shapes(resource: str) -> int:
    """Return a bitmask of the shapes that no URL parses to, or that bypass APF."""
    requests = (Request(verb, "", resource, "example" if namespaced else "") for verb, namespaced in _SHAPES)
    return sum(1 << n for n, r in enumerate(requests) if parse_request(r.method, r.url) != r or r.bypasses_apf)
