"""Evaluate namespace selectors."""

from collections import defaultdict
from collections.abc import Mapping

from tenantlane.api.lane import Selector
from tenantlane.lanes.snapshot import Namespace

_NAME_LABEL = "kubernetes.io/metadata.name"


class NamespaceIndex:
    """Namespaces indexed by label, so that a selector's cost depends on its matches, not on the namespace count."""

    def __init__(self, namespaces: Mapping[str, Namespace], excluded: set[str]) -> None:
        self._names = namespaces.keys() - excluded
        self._by_label: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name in self._names:
            for key, value in {**namespaces[name].meta.labels, _NAME_LABEL: name}.items():
                self._by_label[key][value].append(name)

    def select(self, selector: Selector) -> tuple[str, ...]:
        requirements = [(key, "In", [value]) for key, value in selector.match_labels.items()]
        requirements += [(term.key, term.operator, term.values) for term in selector.match_expressions]
        names = self._names
        for key, operator, values in requirements:
            by_value = self._by_label.get(key, {})
            matching = {name for value in values or by_value for name in by_value.get(value, ())}
            names = names & matching if operator in ("In", "Exists") else names - matching
        return tuple(sorted(names))
