"""Convert between manifests and objects, with the defaults of kubernetes/pkg/apis/flowcontrol/v1/defaults.go."""

from tenantlane.apf import flowcontrol_v1
from tenantlane.apf.meta import Json, find_condition, parse_meta
from tenantlane.apf.moved_limit import restore_resting_limit
from tenantlane.apf.objects import (
    API_VERSION,
    FlowSchema,
    Level,
    LevelSpec,
    PathRule,
    Queuing,
    ResourceRule,
    Rule,
    SchemaSpec,
    Subject,
)

SUBJECT_FIELDS = {"User": "user", "Group": "group", "ServiceAccount": "serviceAccount"}


def parse_schema(manifest: Json) -> FlowSchema:
    condition_status = find_condition(manifest.get("status"), "Dangling").get("status", "")
    dangling = {"True": True, "False": False}.get(condition_status)
    return FlowSchema(
        parse_meta(manifest), decode_schema_spec(flowcontrol_v1.SchemaSpec.model_validate(manifest["spec"])), dangling
    )


def parse_level(manifest: Json) -> Level:
    spec = flowcontrol_v1.LevelSpec.model_validate(manifest["spec"])
    return restore_resting_limit(
        Level(parse_meta(manifest), decode_level_spec(spec, manifest.get("apiVersion", API_VERSION)))
    )


def decode_schema_spec(spec: flowcontrol_v1.SchemaSpec) -> SchemaSpec:
    level, method = spec.priorityLevelConfiguration, spec.distinguisherMethod
    return SchemaSpec(
        level=(level.name if level else None) or "",
        precedence=spec.matchingPrecedence or 1000,
        distinguisher=(method.type or "") if method else None,
        rules=tuple([_decode_rule(rule or flowcontrol_v1.Rule()) for rule in spec.rules or ()]),
    )


def get_shares_field(api_version: str) -> str:
    is_legacy = api_version.endswith(("/v1alpha1", "/v1beta1", "/v1beta2"))
    return "assuredConcurrencyShares" if is_legacy else "nominalConcurrencyShares"


def decode_level_spec(spec: flowcontrol_v1.LevelSpec, api_version: str) -> LevelSpec:
    if spec.type == "Exempt":
        exempt = spec.exempt or flowcontrol_v1.Exempt()
        return LevelSpec(exempt.nominalConcurrencyShares or 0, exempt.lendablePercent or 0, exempt=True)
    limited = spec.limited or flowcontrol_v1.Limited()
    shares = getattr(limited, get_shares_field(api_version))
    if shares is None or (shares == 0 and api_version != API_VERSION):  # before v1, zero meant "unset"
        shares = 30
    raw = limited.limitResponse.queuing if limited.limitResponse else None
    queuing = Queuing(raw.queues or 64, raw.handSize or 8, raw.queueLengthLimit or 50) if raw else None
    return LevelSpec(shares, limited.lendablePercent or 0, limited.borrowingLimitPercent, queuing)


def _decode_rule(rule: flowcontrol_v1.Rule) -> Rule:
    return Rule(
        tuple([_decode_subject(subject or flowcontrol_v1.Subject()) for subject in rule.subjects or ()]),
        tuple([_decode_resource_rule(part or flowcontrol_v1.ResourceRule()) for part in rule.resourceRules or ()]),
        tuple([_decode_path_rule(part or flowcontrol_v1.NonResourceRule()) for part in rule.nonResourceRules or ()]),
    )


def _decode_subject(subject: flowcontrol_v1.Subject) -> Subject:
    kind = subject.kind or ""
    body = getattr(subject, SUBJECT_FIELDS[kind]) if kind in SUBJECT_FIELDS else None
    if body is None:
        return Subject(kind, "")
    return Subject(
        kind, body.name or "", (body.namespace or "") if isinstance(body, flowcontrol_v1.ServiceAccountSubject) else ""
    )


def _decode_resource_rule(part: flowcontrol_v1.ResourceRule) -> ResourceRule:
    lists = part.verbs, part.apiGroups, part.resources, part.namespaces
    verbs, groups, resources, namespaces = map(_decode_strings, lists)
    return ResourceRule(verbs, groups, resources, namespaces, bool(part.clusterScope))


def _decode_path_rule(part: flowcontrol_v1.NonResourceRule) -> PathRule:
    return PathRule(_decode_strings(part.verbs), _decode_strings(part.nonResourceURLs))


def _decode_strings(values: flowcontrol_v1.Strings | None) -> tuple[str, ...]:
    return tuple([value or "" for value in values or ()])


def dump_manifest(obj: FlowSchema | Level) -> Json:
    meta = obj.meta
    metadata = {"name": meta.name, "labels": dict(meta.labels), "ownerReferences": list(meta.owners)}
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": API_VERSION, "kind": obj.kind, "metadata": metadata, "spec": dump_spec(obj.spec)}


def dump_spec(spec: SchemaSpec | LevelSpec) -> Json:
    """Serialize `spec` as v1, omitting nulls and empty lists."""
    return (_encode_schema(spec) if isinstance(spec, SchemaSpec) else _encode_level(spec)).model_dump(exclude_none=True)


def _encode_schema(spec: SchemaSpec) -> flowcontrol_v1.SchemaSpec:
    return flowcontrol_v1.SchemaSpec(
        priorityLevelConfiguration=flowcontrol_v1.NameReference(name=spec.level),
        matchingPrecedence=spec.precedence,
        distinguisherMethod=flowcontrol_v1.Distinguisher(type=spec.distinguisher) if spec.distinguisher else None,
        rules=[*map(_encode_rule, spec.rules)] or None,
    )


def _encode_rule(rule: Rule) -> flowcontrol_v1.Rule:
    return flowcontrol_v1.Rule(
        subjects=[*map(_encode_subject, rule.subjects)] or None,
        resourceRules=[
            flowcontrol_v1.ResourceRule(
                verbs=[*part.verbs],
                apiGroups=[*part.api_groups],
                resources=[*part.resources],
                namespaces=[*part.namespaces] or None,
                clusterScope=part.cluster_scope or None,
            )
            for part in rule.resource_rules
        ]
        or None,
        nonResourceRules=[
            flowcontrol_v1.NonResourceRule(verbs=[*p.verbs], nonResourceURLs=[*p.urls]) for p in rule.path_rules
        ]
        or None,
    )


def _encode_subject(subject: Subject) -> flowcontrol_v1.Subject:
    body = {"namespace": subject.namespace, "name": subject.name}  # only a ServiceAccount's namespace is read
    return flowcontrol_v1.Subject.model_validate({"kind": subject.kind, SUBJECT_FIELDS[subject.kind]: body})


def _encode_level(spec: LevelSpec) -> flowcontrol_v1.LevelSpec:
    if spec.exempt:
        exempt = flowcontrol_v1.Exempt(nominalConcurrencyShares=spec.shares, lendablePercent=spec.lendable_percent)
        return flowcontrol_v1.LevelSpec(type="Exempt", exempt=exempt)
    response = flowcontrol_v1.LimitResponse(type="Reject")
    if spec.queuing:
        queues, hand_size, length_limit = spec.queuing
        queuing = flowcontrol_v1.Queuing(queues=queues, handSize=hand_size, queueLengthLimit=length_limit)
        response = flowcontrol_v1.LimitResponse(type="Queue", queuing=queuing)
    limited = flowcontrol_v1.Limited(
        nominalConcurrencyShares=spec.shares,
        lendablePercent=spec.lendable_percent,
        borrowingLimitPercent=spec.borrowing_percent,
        limitResponse=response,
    )
    return flowcontrol_v1.LevelSpec(type="Limited", limited=limited)
