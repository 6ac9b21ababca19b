"""The ids of the rules that a GuardrailPolicy may configure."""

from typing import Literal, get_args

RuleId = Literal[
    "dangling",
    "exempt-route",
    "lane-refused",
    "invalid",
    "removed-api",
    "autoupdate-annotation",
    "captures-system",
    "new-rejections",
    "shadowed",
    "precedence-tie",
    "user-beside-group",
    "subject-taken",
    "unknown-subject",
    "list-without-watch",
    "cluster-scope-leak",
    "never-matches",
    "unbounded-borrowing",
    "zero-floor",
    "lease-starvation",
    "dilution",
    "too-intricate",
    "unused-level",
    "unused-ignore",
]
RULE_IDS: tuple[RuleId, ...] = get_args(RuleId)
