"""Rules with external users or groups. Only the authenticator knows a user's groups, so any group may apply."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tenantlane.apf.objects import FlowSchema, Rule, Subject
from tenantlane.apf.routing import Routing
from tenantlane.guardrails.rules.providers import is_default_lane_schema


def is_external_subject(subject: Subject) -> bool:
    """Whether `subject` is a user or group that the cluster's authenticator defines, not Kubernetes."""
    return subject.kind != "ServiceAccount" and subject.name != "*" and not subject.name.startswith("system:")


def _strip_subjects(rule: Rule) -> Rule:
    return rule._replace(subjects=())


class UserGroupRules:
    def __init__(self, routing: Routing) -> None:
        self._by_requests: dict[Rule, list[tuple[FlowSchema, Subject]]] = defaultdict(list)
        # The default lane's exclusions list the provider's users and groups, and would qualify every user's move.
        schemas = (schema for schema in routing.active.values() if not is_default_lane_schema(schema))
        for schema in sorted(schemas, key=lambda schema: schema.order):
            for rule in schema.spec.rules:
                if entries := [(schema, subject) for subject in rule.subjects if is_external_subject(subject)]:
                    self._by_requests[_strip_subjects(rule)] += entries

    def find_overlaps(self, client: Subject, own: Sequence[FlowSchema]) -> Iterator[tuple[FlowSchema, Subject]]:
        """Yield the schemas before the last of `own`, each with a user or group that may overlap `client`.

        A schema is omitted if an earlier schema in `own` matches exactly the same requests.
        """
        first = {_strip_subjects(r): s.order for s in reversed(own) for r in s.spec.rules if client in r.subjects}
        for requests, entries in self._by_requests.items():
            for schema, subject in entries:
                if schema.order >= first.get(requests, own[-1].order):
                    break
                if subject != client and "Group" in (subject.kind, client.kind):
                    yield schema, subject
