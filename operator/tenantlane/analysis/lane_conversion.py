"""Convert a hand-written schema and level to the closest lane spec. Each lossy step appends to `notes`."""

from tenantlane.apf.meta import Json
from tenantlane.apf.objects import ALL, FlowSchema, LevelSpec, PathRule, ResourceRule
from tenantlane.apf.seats import is_valid_hand_size
from tenantlane.api.lane import MAX_HAND_SIZE, MAX_PRECEDENCE, MAX_QUEUES, MIN_PRECEDENCE


def _clamp_field(field: str, value: int, low: int, high: int, notes: list[str]) -> int:
    if (clamped := max(low, min(value, high))) != value:
        notes.append(f"{field} goes from {value} to {clamped}, the nearest that a lane allows.")
    return clamped


def convert_level_spec(level: LevelSpec, notes: list[str]) -> Json:
    shares, lendable, borrowing, queuing, _ = level
    spec: Json = {"shares": _clamp_field("shares", shares, 1, 1000, notes)}
    if lendable:
        spec["lendablePercent"] = _clamp_field("lendablePercent", lendable, 0, 49, notes)
    if borrowing:
        spec["borrowingLimitPercent"] = _clamp_field("borrowingLimitPercent", borrowing, 0, 1000, notes)
    if queuing is None:
        notes.append("The level rejects when it is full, and a lane always queues.")
        return spec
    queues = _clamp_field("queues", queuing.queues, 1, MAX_QUEUES, notes)
    max_hand_size = max(size for size in range(1, MAX_HAND_SIZE + 1) if is_valid_hand_size(queues, size))
    hand_size = _clamp_field("handSize", queuing.hand_size, 1, max_hand_size, notes)
    length = _clamp_field("queueLengthLimit", queuing.length_limit, 1, 1000, notes)
    return spec | {"queuing": {"queues": queues, "handSize": hand_size, "queueLengthLimit": length}}


def convert_schema_spec(schema: FlowSchema, notes: list[str]) -> Json:
    old, rules = schema.spec.precedence, schema.spec.rules
    spec: Json = {"precedence": max(MIN_PRECEDENCE, min(old - old % 2, MAX_PRECEDENCE))}
    if spec["precedence"] != old:
        notes.append(f"precedence goes from {old} to {spec['precedence']}, the nearest that a lane allows.")
    if schema.spec.distinguisher == "ByNamespace":
        spec["distinguisher"] = "ByNamespace"
    elif schema.spec.distinguisher is None:
        notes.append("The schema is one flow, and the lane has a flow for each user.")
    if len({(rule.resource_rules, rule.path_rules) for rule in rules}) > 1 < len({rule.subjects for rule in rules}):
        notes.append("The schema has other rules for each subject, and in a lane every rule holds for every subject.")
    resource_rules = dict.fromkeys(part for rule in rules for part in rule.resource_rules)
    path_rules = dict.fromkeys(part for rule in rules for part in rule.path_rules)
    if ResourceRule() in resource_rules and PathRule() in path_rules:
        return spec
    notes.append("The lane is as narrow as the schema. Drop its rules to contain every request of its subjects.")
    parts = {
        "resourceRules": [rule for part in resource_rules if (rule := _convert_resource_rule(part)) is not None],
        "nonResourceRules": [rule for paths in path_rules if (rule := _convert_path_rule(paths)) is not None],
    }
    if any("list" in part.verbs and "watch" not in part.verbs for part in resource_rules):
        notes.append(
            "A rule on list misses informers that get their first list by watch, as client-go does from 1.35. "
            "In a lane, list takes watch too."
        )
    return spec | ({key: value for key, value in parts.items() if value} or parts)


def _drop_wildcards(**fields: tuple[str, ...]) -> Json:
    return {key: list(values) for key, values in fields.items() if values != ALL}


def _convert_resource_rule(rule: ResourceRule) -> Json | None:
    verbs = tuple(verb for verb in rule.verbs if verb != "proxy")  # APF never classifies proxy requests
    fields = _drop_wildcards(
        verbs=verbs, apiGroups=rule.api_groups, resources=rule.resources, namespaces=rule.namespaces
    )
    if rule.cluster_scope != (rule.namespaces == ALL):
        fields["clusterScope"] = rule.cluster_scope
    return fields if verbs else None


def _convert_path_rule(rule: PathRule) -> Json | None:
    verbs = tuple(v for v in rule.verbs if v in ("*", "get", "patch", "delete"))  # the rest are not HTTP methods
    return _drop_wildcards(verbs=verbs, nonResourceURLs=rule.urls) if verbs else None
