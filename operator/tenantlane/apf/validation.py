"""Validation of FlowSchemas and priority levels. Mirrors kubernetes/pkg/apis/flowcontrol/validation."""

from collections.abc import Callable, Iterator

from pydantic import ValidationError

from tenantlane.apf import bootstrap, flowcontrol_v1
from tenantlane.apf.codec import SUBJECT_FIELDS, decode_level_spec, decode_schema_spec, get_shares_field
from tenantlane.apf.meta import Json
from tenantlane.apf.meta_validation import validate_metadata
from tenantlane.apf.names import is_dns_label, is_dns_subdomain, is_non_resource_url
from tenantlane.apf.objects import EXEMPT, FlowSchema, LevelSpec, Rule, Subject
from tenantlane.apf.request import RESOURCE_VERBS
from tenantlane.apf.schema_errors import FieldError, FieldPath, to_field_errors
from tenantlane.apf.seats import is_valid_hand_size
from tenantlane.apf.server_info import MIN_MINOR_VERSION

_VERBS = (*RESOURCE_VERBS, "proxy")
_SHARES_FIELDS = {"assuredConcurrencyShares", "nominalConcurrencyShares"}
_MAX_QUEUES = 10_000_000
_MANDATORY_SPEC_ERROR = FieldError(("spec",), "is fixed for this mandatory object, and differs")


class _SchemaManifest(flowcontrol_v1.Manifest[flowcontrol_v1.SchemaSpec, flowcontrol_v1.Conditions]):
    pass


class _LevelManifest(flowcontrol_v1.Manifest[flowcontrol_v1.LevelSpec, flowcontrol_v1.Conditions]):
    pass


def validate_flowcontrol_manifest(manifest: Json, minor: int) -> list[FieldError]:
    is_schema, version = manifest["kind"] == FlowSchema.kind, manifest["apiVersion"]
    model = _SchemaManifest if is_schema else _LevelManifest
    try:
        decoded = model.model_validate(manifest, extra="forbid")
    except ValidationError as error:
        return to_field_errors(error, model)
    meta = decoded.metadata or flowcontrol_v1.Metadata()
    errors = list(validate_metadata(meta))
    for index, finalizer in enumerate(meta.finalizers or ()):
        if "/" not in (finalizer or "") and finalizer not in ("kubernetes", "orphan", "foregroundDeletion"):
            errors.append(FieldError(("metadata", "finalizers", index), "needs a domain, as in example.com/name"))
    if isinstance(decoded, _SchemaManifest):
        return [*errors, *_validate_schema(meta.name, decoded.spec or flowcontrol_v1.SchemaSpec())]
    return [*errors, *_validate_level(meta.name, decoded.spec or flowcontrol_v1.LevelSpec(), version, minor)]


def _validate_schema(name: str | None, raw: flowcontrol_v1.SchemaSpec) -> Iterator[FieldError]:
    spec = decode_schema_spec(raw)
    if not (1 if name == EXEMPT else 2) <= spec.precedence <= 10_000:
        yield FieldError(("spec", "matchingPrecedence"), "must be from 2 to 10000")
    if spec.distinguisher not in (None, "ByUser", "ByNamespace"):
        yield FieldError(("spec", "distinguisherMethod", "type"), "must be ByUser or ByNamespace")
    if not is_dns_subdomain(spec.level):
        yield FieldError(("spec", "priorityLevelConfiguration", "name"), "must be the name of a priority level")
    for index, rule in enumerate(raw.rules or ()):
        yield from _validate_rule(spec.rules[index], rule or flowcontrol_v1.Rule(), ("spec", "rules", index))
    if name in bootstrap.MANDATORY_NAMES and spec != bootstrap.get_schemas(MIN_MINOR_VERSION)[name].spec:
        yield _MANDATORY_SPEC_ERROR


def _validate_rule(rule: Rule, raw: flowcontrol_v1.Rule, path: FieldPath) -> Iterator[FieldError]:
    if not rule.subjects:
        yield FieldError((*path, "subjects"), "needs at least one subject")
    for i, subject in enumerate(raw.subjects or ()):
        yield from _validate_subject(rule.subjects[i], subject or flowcontrol_v1.Subject(), (*path, "subjects", i))
    if not rule.resource_rules and not rule.path_rules:
        yield FieldError(path, "needs resourceRules or nonResourceRules")
    verbs = f"one of {', '.join(_VERBS)}"
    for index, part in enumerate(rule.resource_rules):
        prefix = (*path, "resourceRules", index)
        yield from _validate_list(part.verbs, (*prefix, "verbs"), _VERBS.__contains__, verbs)
        yield from _validate_list(part.api_groups, (*prefix, "apiGroups"))
        yield from _validate_list(part.resources, (*prefix, "resources"))
        if part.namespaces:
            yield from _validate_list(part.namespaces, (*prefix, "namespaces"), is_dns_label, "a namespace's name")
        elif not part.cluster_scope:
            yield FieldError((*prefix, "namespaces"), "needs at least one entry, unless clusterScope is true")
    for index, paths in enumerate(rule.path_rules):
        prefix = (*path, "nonResourceRules", index)
        yield from _validate_list(paths.verbs, (*prefix, "verbs"), _VERBS.__contains__, verbs)
        url = "a path that starts with /, has no space or //, and has * only in a final /*"
        yield from _validate_list(paths.urls, (*prefix, "nonResourceURLs"), is_non_resource_url, url)


def _validate_list(
    values: tuple[str, ...], path: FieldPath, is_valid: Callable[[str], bool] | None = None, expected: str = ""
) -> Iterator[FieldError]:
    if not values:
        yield FieldError(path, "needs at least one entry")
    elif "*" in values:
        if len(values) > 1:
            yield FieldError(path, "* must be the only entry")
    elif is_valid:
        yield from (FieldError((*path, i), f"{v!r} is not {expected}") for i, v in enumerate(values) if not is_valid(v))


def _validate_subject(subject: Subject, raw: flowcontrol_v1.Subject, path: FieldPath) -> Iterator[FieldError]:
    field = SUBJECT_FIELDS.get(subject.kind)
    if field is None:
        yield FieldError((*path, "kind"), "must be User, Group or ServiceAccount")
        return
    for other in SUBJECT_FIELDS.values():
        if other != field and getattr(raw, other) is not None:
            yield FieldError((*path, other), f"does not belong in a subject of kind {subject.kind}")
    if not subject.name:
        yield FieldError((*path, field, "name"), "is required")
    elif subject.kind == "ServiceAccount" and subject.name != "*" and not is_dns_subdomain(subject.name):
        yield FieldError((*path, field, "name"), "must be a ServiceAccount's name, or *")
    if subject.kind == "ServiceAccount" and not is_dns_label(subject.namespace):
        yield FieldError(
            (*path, field, "namespace"), "must be one namespace's name; for all, use Group system:serviceaccounts"
        )


def _validate_level(name: str | None, raw: flowcontrol_v1.LevelSpec, version: str, minor: int) -> Iterator[FieldError]:
    spec, kind = decode_level_spec(raw, version), "Exempt" if name == EXEMPT else "Limited"
    if raw.type != kind:
        yield FieldError(("spec", "type"), f"must be {kind}: only the level named exempt is Exempt")
        return
    field, other = ("exempt", "limited") if spec.exempt else ("limited", "exempt")
    if getattr(raw, other) is not None:
        yield FieldError(("spec", other), f"does not belong in a level of type {kind}")
    for key, value in ((get_shares_field(version), spec.shares), ("borrowingLimitPercent", spec.borrowing_percent)):
        if value is not None and value < 0:
            yield FieldError(("spec", field, key), "must not be negative")
    if spec.shares == 0 and not spec.exempt and minor < 30:
        yield FieldError(("spec", field, get_shares_field(version)), "must be positive before Kubernetes 1.30")
    if not 0 <= spec.lendable_percent <= 100:
        yield FieldError(("spec", field, "lendablePercent"), "must be from 0 to 100")
    if not spec.exempt:
        limited, expected_key = raw.limited or flowcontrol_v1.Limited(), get_shares_field(version)
        for key in limited.model_fields_set & _SHARES_FIELDS - {expected_key}:
            yield FieldError(("spec", field, key), f"unknown field (did you mean {expected_key}?)")
        yield from _validate_limit_response(spec, limited.limitResponse or flowcontrol_v1.LimitResponse())
        if name in bootstrap.MANDATORY_NAMES and spec != bootstrap.LEVELS[name].spec:
            yield _MANDATORY_SPEC_ERROR


def _validate_limit_response(spec: LevelSpec, raw: flowcontrol_v1.LimitResponse) -> Iterator[FieldError]:
    path, queuing = ("spec", "limited", "limitResponse"), spec.queuing
    if raw.type not in ("Queue", "Reject"):
        yield FieldError((*path, "type"), "must be Queue or Reject")
    elif (raw.type == "Queue") != (queuing is not None):
        yield FieldError((*path, "queuing"), "is required with type Queue, and not allowed with Reject")
    elif queuing and (min(queuing) < 1 or queuing.queues > _MAX_QUEUES):
        yield FieldError((*path, "queuing"), f"its numbers must be positive, and queues at most {_MAX_QUEUES}")
    elif queuing and not is_valid_hand_size(queuing.queues, queuing.hand_size):
        message = "must not exceed queues, and handSize x log2(queues) must not exceed 60 bits of entropy"
        yield FieldError((*path, "queuing", "handSize"), message)
