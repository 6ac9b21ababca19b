"""Apply each mechanical fix exactly as worded: its finding must disappear, and no new error may appear."""

import copy
import random
import re
from collections import Counter

from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.lanes.desired_state import parse_lane_name
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tests.support.generators import generate_realistic_rule
from tests.support.manifests import DEFAULT_QUEUING, make_lane, make_level, make_policy, make_schema, make_snapshot

ITERATIONS = 120
PRECEDENCES = [2, 500, 850, 900, 901, 5000, 5000, 8499, 8500, 9000, 9500]
LEVELS = ["small", "small", "other", "exempt", "workload-high", "smal"]
SUBJECTS = [{"namespaces": ["a"]}, {"namespaces": ["a", "b"]}, {"users": ["alice"]}, {"groups": ["devs"]}]


def generate_manifests(rng):
    yield make_policy()
    for name in ("small", "other"):
        numbers = rng.choice([0, 1, 5, 20]), rng.choice([0, 90]), rng.choice([0, None])
        yield make_level(name, *numbers, rng.choice([DEFAULT_QUEUING, None]))
    for name in rng.sample("abyz", 3):
        yield make_schema(name, rng.choice(LEVELS), rng.choice(PRECEDENCES), generate_realistic_rule(rng))
    for name in rng.sample("mn", rng.randint(0, 2)):
        precedence, leases = rng.choice([8400, 8500]), rng.random() < 0.8
        yield make_lane(name, rng.choice(SUBJECTS), precedence=precedence, protectLeases=leases)


def get_resource_rules(spec):
    return [rule_part for rule in spec["rules"] for rule_part in rule["resourceRules"]]


def allow_accounts(accounts, policy):
    names = re.findall(r"kube-system/(\w+)", accounts)
    policy["allowedSystemSubjects"] = [{"namespace": "kube-system", "name": name} for name in names]


# Each takes the captured group, the spec of the finding's object and the policy's spec.
EDITS = {
    r"[Gg]ive it precedence (\d+)": lambda n, spec, _: spec.update(matchingPrecedence=int(n)),
    r"Give the lane (?:a )?precedence (?:of )?(\d+)": lambda n, spec, _: spec.update(precedence=int(n)),
    r"list (.*) under allowedSystemSubjects": lambda accounts, _, policy: allow_accounts(accounts, policy),
    r"Did you mean (\S+)\?": lambda name, spec, _: spec["priorityLevelConfiguration"].update(name=name),
    r"Add (clusterScope): true": lambda key, spec, _: [
        rule_part.update({key: True}) for rule_part in get_resource_rules(spec)
    ],
    r"Add (watch) to the verbs": lambda verb, spec, _: [
        rule_part["verbs"].append(verb) for rule_part in get_resource_rules(spec)
    ],
    r"Write (\w+): the lower-case": lambda name, spec, _: get_resource_rules(spec)[0].update(resources=[name]),
    r'Write "(.*)": a group': lambda name, spec, _: get_resource_rules(spec)[0].update(apiGroups=[name]),
    r"Set (protectLeases): true": lambda key, spec, _: spec.update({key: True}),
    r"Set (borrowingLimitPercent); 0": lambda key, spec, _: spec["limited"].update({key: 0}),
    r"lendablePercent to (\d+)": lambda n, spec, _: spec["limited"].update(lendablePercent=int(n)),
    r"at least (\d+) share": lambda n, spec, _: spec["limited"].update(nominalConcurrencyShares=int(n)),
}


def get_findings(manifests):
    return Evaluator().evaluate(simulate_reconcile(make_snapshot(*manifests))).findings


def get_manifest_index(finding, manifests):
    key = (
        ("TenantLane", parse_lane_name(finding.name)) if parse_lane_name(finding.name) else (finding.kind, finding.name)
    )
    return next(n for n, m in enumerate(manifests) if (m["kind"], m["metadata"]["name"]) == key)


def apply_fix(finding, manifests):
    """The manifests after the edits that the fix names; None if it names none, or needs a manual decision."""
    edited = copy.deepcopy(manifests)
    for pattern, edit in EDITS.items():
        if match := re.search(pattern, finding.fix):
            edit(match[1], edited[get_manifest_index(finding, edited)]["spec"], edited[0]["spec"])
    return edited if edited != manifests and "check with `tenantlane plan`" not in finding.fix else None


def get_error_keys(findings):
    return {finding.key for finding in findings if finding.severity == "error"}


def test_applying_a_fix_removes_its_finding_permanently_and_adds_no_error():
    rng, applied_counts = random.Random(0), Counter()
    for _ in range(ITERATIONS):
        manifests = list(generate_manifests(rng))
        before = get_findings(manifests)
        for finding in before:
            if not (edited := apply_fix(finding, manifests)):
                continue
            applied_counts[finding.rule] += 1
            after = get_findings(edited)
            assert finding.key not in {f.key for f in after}, (finding, manifests)
            for introduced in (f for f in after if f.key not in {old.key for old in before}):
                if edited_again := apply_fix(introduced, edited):
                    assert finding.key not in {f.key for f in get_findings(edited_again)}, (
                        finding,
                        introduced,
                        manifests,
                    )
            if new := get_error_keys(after) - get_error_keys(
                before
            ):  # an error that the object only masked is not caused by the fix
                del edited[get_manifest_index(finding, edited)]
                assert new <= get_error_keys(get_findings(edited)), (finding, manifests)
    assert len(applied_counts) >= 12, applied_counts


def test_no_two_findings_route_one_request_to_different_schemas():
    rng, comparison_count = random.Random(1), 0
    for _ in range(ITERATIONS):
        findings = get_findings(generate_manifests(rng))
        messages = " ".join(finding.message for finding in findings)
        for request in re.findall(r"(?:requests such as|It takes) ([A-Z]+ /\S* by \S+ [^ ]+?)\.?(?: |$)", messages):
            claims = [f for f in findings if re.search(f"{re.escape(request)}[. ]", f.message)]
            capturing = {f.name for f in claims if f.rule in ("exempt-route", "captures-system")}
            matching_schemas = {name for f in claims for name in re.findall(r"FlowSchema (\S+)\.$", f.message)}
            assert (
                len({f.name for f in claims if f.name in capturing and "Once" not in f.message} | matching_schemas) == 1
            ), claims
            comparison_count += len(claims) > 1
    assert comparison_count
