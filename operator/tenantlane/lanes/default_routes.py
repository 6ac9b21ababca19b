"""The default lane's schemas, which take the LISTs of the bootstrap schemas `service-accounts` and `global-default`.

Each has the precedence of its bootstrap schema, and a name that sorts just before it. So a schema that precedes the
bootstrap one precedes the default lane too, unless it ties with both and its name sorts between theirs.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tenantlane.apf.identity import ACCOUNTS, get_identities
from tenantlane.apf.objects import FlowSchema, Level, Rule, SchemaSpec, Subject, make_group


class BootstrapRoute(NamedTuple):
    """The level and precedence that a bootstrap schema has in one cluster."""

    schema: str
    level: str
    precedence: int


class _SchemaPair(NamedTuple):
    """A schema cannot negate a subject, so `exclusions` matches the protected subjects before `lists` does."""

    group: str
    exclusions: str
    lists: str


UNEDITED_ROUTES = (
    BootstrapRoute("service-accounts", "workload-low", 9000),
    BootstrapRoute("global-default", "global-default", 9900),
)
_PAIRS = {
    "service-accounts": _SchemaPair(
        "system:serviceaccounts", "service-account-exclusions.tenantlane", "service-account-lists.tenantlane"
    ),
    "global-default": _SchemaPair(
        "system:authenticated", "global-client-exclusions.tenantlane", "global-client-lists.tenantlane"
    ),
}
DEFAULT_SCHEMA_NAMES = tuple(name for pair in _PAIRS.values() for name in (pair.exclusions, pair.lists))
EXCLUSION_SCHEMA_NAMES = tuple(pair.exclusions for pair in _PAIRS.values())
LIST_SCHEMA_NAMES = tuple(pair.lists for pair in _PAIRS.values())


def get_bootstrap_routes(schemas: Mapping[str, FlowSchema], levels: Mapping[str, Level]) -> tuple[BootstrapRoute, ...]:
    """Omit a schema whose level is exempt or missing: the protected subjects could not be routed there."""
    routes = []
    for route in UNEDITED_ROUTES:
        if (schema := schemas.get(route.schema)) is None:  # the API server recreates it
            routes.append(route)
        elif (level := levels.get(schema.spec.level)) and not level.spec.exempt:
            routes.append(BootstrapRoute(schema.name, level.name, schema.spec.precedence))
    return tuple(routes)


def build_default_schemas(
    routes: Iterable[BootstrapRoute], level: str, rule: Rule, excluded: tuple[Subject, ...]
) -> Iterator[tuple[str, SchemaSpec]]:
    """Yield each name and spec. The requests of `rule` go to `level`, except those of `excluded`."""
    for route in routes:
        pair = _PAIRS[route.schema]
        group = make_group(pair.group)
        is_for_accounts = get_identities(group) == (ACCOUNTS,)
        if subjects := tuple(s for s in excluded if not is_for_accounts or get_identities(s)[0][:2] == ACCOUNTS):
            exclusions = rule._replace(subjects=subjects)
            yield pair.exclusions, SchemaSpec(route.level, route.precedence, "ByUser", (exclusions,))
        yield pair.lists, SchemaSpec(level, route.precedence, "ByUser", (rule._replace(subjects=(group,)),))
