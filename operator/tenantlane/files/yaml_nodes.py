"""Build YAML nodes from libyaml's events, in one pass and with bounded stack depth and memory.

PyYAML's composer has no limits, and builds the whole document. A cluster export is one document of mostly irrelevant
kinds, whose nodes would take 60 times the file size.
"""

from collections.abc import Callable, Iterator
from typing import Any

import yaml

from tenantlane.files.yaml_dialect import Loader

MAX_DEPTH = 100
MAX_ALIASED_NODES = 1_000_000

_START_EVENTS = (yaml.MappingStartEvent, yaml.SequenceStartEvent)
_END_EVENTS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
_OMITTED = yaml.ScalarNode("tag:yaml.org,2002:null", "")


class YamlLimitError(yaml.MarkedYAMLError):
    pass


class BoundedComposer:
    def __init__(self, loader: Loader, should_load: Callable[[str, str], bool]) -> None:
        """An object is omitted unless `should_load(api_version, kind)` is true."""
        self._next_event: Callable[[], Any] = loader.get_event
        self._resolve: Callable[..., str] = loader.resolve
        self._should_load = should_load
        self._anchors: dict[str, tuple[yaml.Node, float]] = {}
        self._node_count = self._aliased_count = 0.0

    def iter_documents(self) -> Iterator[yaml.Node]:
        for event in iter(self._next_event, None):
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                yield self._compose_node(self._next_event(), 0, may_be_object=True)

    def _compose_node(self, event: Any, depth: int, *, may_be_object: bool = False) -> yaml.Node:
        """`may_be_object` is true for a document and for a List's items."""
        if type(event) is yaml.AliasEvent:
            return self._resolve_alias(event)
        initial_count = self._node_count
        self._node_count += 1
        if event.anchor:
            self._anchors[event.anchor] = _OMITTED, float("inf")  # a recursive alias expands infinitely
            may_be_object = False
        node: yaml.Node
        if type(event) not in _START_EVENTS:
            node = yaml.ScalarNode(self._get_tag(yaml.ScalarNode, event, event.value), event.value, event.start_mark)
        elif depth >= MAX_DEPTH:
            raise _make_depth_error(event)
        elif type(event) is yaml.MappingStartEvent:
            node = self._compose_mapping(event, depth + 1, may_be_object)
        else:
            items = (self._compose_node(item, depth + 1, may_be_object=may_be_object) for item in self._iter_children())
            kept = [item for item in items if item is not _OMITTED]
            node = yaml.SequenceNode(self._get_tag(yaml.SequenceNode, event), kept, event.start_mark)
        if event.anchor:
            self._anchors[event.anchor] = node, self._node_count - initial_count
        return node

    def _compose_mapping(self, start: Any, depth: int, is_object: bool) -> yaml.Node:
        pairs, versions, kinds, is_omitted = [], list[str](), list[str](), False
        for event in self._iter_children():
            key, event = self._compose_node(event, depth), self._next_event()
            if is_omitted and key.value != "kind":
                self._skip_value(event, depth)
                continue
            value = self._compose_node(event, depth, may_be_object=is_object and key.value == "items")
            pairs.append((key, value))
            if is_object and key.value in ("apiVersion", "kind") and isinstance(value.value, str):
                (kinds if key.value == "kind" else versions).append(value.value)
                is_omitted = len(versions) == len(kinds) == 1 and not self._should_load(versions[0], kinds[0])
        tag = self._get_tag(yaml.MappingNode, start)
        return _OMITTED if is_omitted else yaml.MappingNode(tag, pairs, start.start_mark)

    def _skip_value(self, event: Any, depth: int) -> None:
        """Skip a value. Anchored nodes are still built, since a loaded object may alias them."""
        initial_depth, next_event = depth, self._next_event
        while True:
            event_type = type(event)
            if event_type in _END_EVENTS:
                depth -= 1
            elif event.anchor and event_type is not yaml.AliasEvent:
                self._compose_node(event, depth)
            elif event_type in _START_EVENTS and (depth := depth + 1) > MAX_DEPTH:
                raise _make_depth_error(event)
            if depth == initial_depth:
                return
            event = next_event()

    def _iter_children(self) -> Iterator[Any]:
        while type(event := self._next_event()) not in _END_EVENTS:
            yield event

    def _get_tag(self, node_type: type[yaml.Node], event: Any, value: str | None = None) -> str:
        return self._resolve(node_type, value, event.implicit) if event.tag in (None, "!") else str(event.tag)

    def _resolve_alias(self, event: Any) -> yaml.Node:
        if event.anchor not in self._anchors:
            problem = f"*{event.anchor} refers to no anchor: if it is a string, put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        node, size = self._anchors[event.anchor]
        self._node_count += size
        self._aliased_count += size
        if self._aliased_count > MAX_ALIASED_NODES:
            problem = f"its aliases expand to more than {MAX_ALIASED_NODES:,} values"
            raise YamlLimitError(problem=problem, problem_mark=event.start_mark)
        return node


def _make_depth_error(event: Any) -> YamlLimitError:
    return YamlLimitError(problem=f"nested more than {MAX_DEPTH} deep", problem_mark=event.start_mark)
