"""The active FlowSchemas in matching order, indexed by identity.

The index keeps updates incremental: only schemas with a common identity can affect each other.
Mirrors `digestFlowSchemasLocked` and `startRequest` in apiserver/pkg/util/flowcontrol/apf_controller.go.
"""

from collections.abc import Container, Hashable, Iterable, Mapping
from functools import lru_cache
from operator import attrgetter

from tenantlane.apf.bootstrap import CATCH_ALL
from tenantlane.apf.identity import ACCOUNT_USER_PREFIX, Identity, User, get_ancestry, get_identities, get_named_kind
from tenantlane.apf.match import matches_request, matches_user
from tenantlane.apf.objects import FlowSchema, Rule, make_account, make_group, make_user
from tenantlane.apf.request import Request
from tenantlane.apf.request_set import RequestSet, build_request_set, find_request

_MATCHING_ORDER = attrgetter("order")


class Routing:
    def __init__(self, schemas: Mapping[str, FlowSchema], levels: Container[str]) -> None:
        self.active: dict[str, FlowSchema] = {}
        """The schemas that are not dangling. A dangling schema matches nothing and shadows nothing."""
        self.request_sets: dict[str, RequestSet] = {}
        self._by_identity: dict[Identity, set[str]] = {}
        self._by_ancestor: dict[Identity, set[str]] = {}
        self._get_rules = lru_cache(maxsize=4096)(self._select_rules)
        self._examples: dict[Hashable, list[Request | None]] = {}
        self.update(schemas, levels)

    def update(self, schemas: Mapping[str, FlowSchema], levels: Container[str]) -> set[Identity]:
        """Apply a new configuration, and return the identities that the changed schemas list, before or after."""
        previous = self.active
        self.active = {name: schema for name, schema in schemas.items() if schema.spec.level in levels}
        changed = set(previous.keys() - self.active.keys())
        for name, schema in self.active.items():
            old = previous.get(name)
            if old is not schema and (old is None or old.spec != schema.spec):
                changed.add(name)
        affected: set[Identity] = set()
        for name in changed:
            affected.update(self._remove_from_index(name))
            if name in self.active:
                affected.update(self._add_to_index(name))
        self._get_rules.cache_clear()
        self._examples.clear()
        return affected

    def get_overlapping_schemas(self, clients: Iterable[Identity]) -> list[FlowSchema]:
        """Return the schemas that match any member of `clients`, in matching order."""
        clients = list(clients)
        descendants = (self._by_ancestor.get(identity, ()) for identity in clients)
        return self._sort_schemas(self._get_covering_names(clients).union(*descendants))

    def get_named_identities(self, kind: str) -> list[Identity]:
        """Return the identities of `kind` (User or Group) that schemas list, except the built-in ones."""
        return [identity for identity in self._by_identity if get_named_kind(identity) == kind]

    def get_covering_schemas(self, clients: Iterable[Identity]) -> list[FlowSchema]:
        """Return the schemas that match all members of one of `clients`, in matching order."""
        return self._sort_schemas(self._get_covering_names(clients))

    def get_request_sets(self, schemas: Iterable[FlowSchema]) -> list[RequestSet]:
        return [self.request_sets[schema.name] for schema in schemas]

    def classify(self, user_info: User, request: Request) -> FlowSchema:
        for schema, rule in self._get_rules(user_info):
            if matches_request(rule, request):
                return schema
        return self.active.get(CATCH_ALL.name, CATCH_ALL)

    def get_matching_schemas(self, identity: Identity) -> dict[str, Request]:
        """Return the schemas that receive requests of `identity`, in matching order, with one example each."""
        schemas = self.get_covering_schemas([identity])
        request_sets = self.get_request_sets(schemas)
        if (key := self.get_signature(identity)) not in self._examples:
            self._examples[key] = [
                find_request(identity, [one], request_sets[:i]) for i, one in enumerate(request_sets)
            ]
        return {schema.name: request for schema, request in zip(schemas, self._examples[key], strict=True) if request}

    def get_signature(self, identity: Identity) -> Hashable:
        """Return a cache key, equal for identities whose schemas match the same request sets in the same order."""
        return tuple(
            request_set.get_signature(identity)
            for request_set in self.get_request_sets(self.get_covering_schemas([identity]))
        )

    def _select_rules(self, user_info: User) -> list[tuple[FlowSchema, Rule]]:
        subjects = [make_user(user_info.name), *map(make_group, (*user_info.groups, "*"))]
        if user_info.name.startswith(ACCOUNT_USER_PREFIX):
            subjects.append(make_account(user_info.name.split(":")[2]))
        clients = [identity for subject in subjects for identity in get_identities(subject)]
        return [
            (s, rule)
            for s in self.get_covering_schemas(clients)
            for rule in s.spec.rules
            if matches_user(rule, user_info)
        ]

    def _sort_schemas(self, names: set[str]) -> list[FlowSchema]:
        return sorted((self.active[name] for name in names), key=_MATCHING_ORDER)

    def _get_covering_names(self, clients: Iterable[Identity]) -> set[str]:
        nodes = {node for identity in clients for node in get_ancestry(identity)}
        return {name for node in nodes for name in self._by_identity.get(node, ())}

    def _add_to_index(self, name: str) -> RequestSet:
        request_set = self.request_sets[name] = build_request_set(self.active[name].spec.rules)
        for index, node in self._get_index_entries(request_set):
            index.setdefault(node, set()).add(name)
        return request_set

    def _remove_from_index(self, name: str) -> RequestSet:
        request_set = self.request_sets.pop(name, None) or build_request_set(())
        for index, node in self._get_index_entries(request_set):
            index[node].discard(name)
            if not index[node]:
                del index[node]
        return request_set

    def _get_index_entries(self, request_set: RequestSet) -> list[tuple[dict[Identity, set[str]], Identity]]:
        ancestors = {node for identity in request_set for node in get_ancestry(identity)[:-1]}
        return [(self._by_identity, node) for node in request_set] + [(self._by_ancestor, node) for node in ancestors]
