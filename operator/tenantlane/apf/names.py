"""Validation of name formats. Mirrors apimachinery/pkg/util/validation/validation.go."""

import re
from collections.abc import Sequence

from rapidfuzz import fuzz, process

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME_SEGMENT = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"

DNS_LABEL = f"^{_LABEL}$"
DNS_SUBDOMAIN = rf"^{_LABEL}(\.{_LABEL})*$"
LABEL_KEY = rf"^({_LABEL}(\.{_LABEL})*/)?{_NAME_SEGMENT}$"
LABEL_VALUE = f"^({_NAME_SEGMENT})?$"
NON_RESOURCE_URL = r"^(\*|(/[^/* ]+)*/\*?|(/[^/* ]+)+)$"


def is_dns_label(name: str) -> bool:
    return len(name) <= 63 and re.fullmatch(DNS_LABEL, name) is not None


def is_dns_subdomain(name: str) -> bool:
    return len(name) <= 253 and re.fullmatch(DNS_SUBDOMAIN, name) is not None


def is_label_key(key: str) -> bool:
    return len(key.rpartition("/")[0]) <= 253 and re.fullmatch(LABEL_KEY, key) is not None


def is_label_value(value: str) -> bool:
    return re.fullmatch(LABEL_VALUE, value) is not None


def is_non_resource_url(url: str) -> bool:
    return re.fullmatch(NON_RESOURCE_URL, url) is not None


def find_closest_name(name: str, candidates: Sequence[str], min_similarity: int = 60) -> str | None:
    """Return the first of `candidates` that is most similar to `name`, if it reaches `min_similarity` percent."""
    match = process.extractOne(name[:300], candidates, scorer=fuzz.ratio, score_cutoff=min_similarity)
    return match[0] if match else None
