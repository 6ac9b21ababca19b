"""Read the APF-related documents, with their line numbers, from files, directories and standard input."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tenantlane.apf.meta import Json
from tenantlane.apf.schema_errors import FieldError, FieldPath
from tenantlane.files.yaml_dialect import Loader, join_surrogate_pairs
from tenantlane.files.yaml_nodes import BoundedComposer, YamlLimitError
from tenantlane.guardrails.rules.manifest_validation import is_relevant

MAX_MANIFEST_BYTES = 32 * 1024 * 1024
STDIN = "<stdin>"
_MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZE_EDITS = re.compile(rb"^(patches\w*|components|replacements|transformers|namePrefix|nameSuffix):", re.M)


class InputError(NamedTuple):
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class Document(NamedTuple):
    manifest: Json
    file: str
    node: yaml.Node
    duplicate_keys: list[FieldError]
    template: str | None
    """The Helm template that a piped document came from."""

    def get_line_number(self, path: FieldPath = ()) -> int:
        """Return the line number of the field at `path`, or of its nearest ancestor that is in the file."""
        node, line = self.node, self.node.start_mark.line
        for part in path:
            matches = []
            if isinstance(node, yaml.MappingNode):
                matches = [(key, value) for key, value in node.value if key.value == part]
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
                matches = [(item, item) for item in node.value[part : part + 1]]
            if not matches:
                break
            line, node = matches[-1][0].start_mark.line, matches[-1][1]
        return int(line) + 1


@dataclass
class Manifests:
    documents: list[Document] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    kustomizations: dict[str, bool] = field(default_factory=dict)
    """The kustomization files that were read, each with whether it modifies its resources."""


def read_manifests(paths: Iterable[str]) -> Manifests:
    """An unreadable file adds an error, and the remaining files are still read."""
    result = Manifests()
    for file in _find_files(paths, result.errors):
        try:
            with (
                os.fdopen(sys.stdin.fileno(), "rb", closefd=False) if file == STDIN else Path(file).open("rb") as source
            ):
                data = source.read(MAX_MANIFEST_BYTES + 1)
        except OSError as error:
            result.errors.append(InputError(file, None, str(error.strerror)))
            continue
        if Path(file).stem == "kustomization":
            result.kustomizations[file] = bool(_KUSTOMIZE_EDITS.search(data))
        if len(data) > MAX_MANIFEST_BYTES:
            result.errors.append(
                InputError(file, None, f"larger than the limit of {MAX_MANIFEST_BYTES >> 20} MiB: split it")
            )
        else:
            _read_file(file, join_surrogate_pairs(data), result)
    return result


def _find_files(paths: Iterable[str], errors: list[InputError]) -> Iterable[str]:
    def record_error(error: OSError) -> None:
        errors.append(InputError(error.filename, None, str(error.strerror)))

    files = []
    for path in paths:
        if path == "-" or not Path(path).is_dir():
            files.append(STDIN if path == "-" else path)
            continue
        for directory, subdirectories, names in os.walk(path, onerror=record_error):
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            matching = (n for n in sorted(names) if n.lower().endswith(_MANIFEST_SUFFIXES) and not n.startswith("."))
            files += [str(Path(directory, name)) for name in matching]
    return {os.path.realpath(file): file for file in files}.values()


def _read_file(file: str, data: bytes, result: Manifests) -> None:
    loader, node = Loader(data), None
    templates = _parse_helm_sources(data) if file == STDIN else {}
    try:
        for root in BoundedComposer(loader, _should_load).iter_documents():
            # Find all duplicate keys first, because construction flattens merge keys into shared nodes.
            objects = [(*item, list(_find_duplicate_keys(item[0]))) for item in _iter_objects(root, {})]
            for node, inherited, duplicates in objects:
                if any(problem.field == ("kind",) for problem in duplicates):
                    message = "`kind` is given twice in this document: is a `---` missing?"
                    result.errors.append(InputError(file, node.start_mark.line + 1, message))
                    continue
                loader.flatten_mapping(node)
                type_meta = inherited | _get_type_meta(node)
                if is_relevant(type_meta.get("apiVersion", ""), type_meta.get("kind", "")):
                    manifest = inherited | loader.construct_document(node)
                    template = templates.get(root.start_mark.line)
                    result.documents.append(Document(manifest, file, node, duplicates, template))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        message = ", ".join(filter(None, (error.context, error.problem)))
        if not isinstance(error, YamlLimitError) and (cause := _infer_syntax_error_cause(data, line or 1)):
            message = f"{cause} ({message})"
        result.errors.append(InputError(file, line, message))
    except yaml.reader.ReaderError as error:
        message = f"{error.reason}: save the file as UTF-8, or as UTF-16 with a byte order mark"
        result.errors.append(InputError(file, data.count(b"\n", 0, error.position) + 1, message))
    except (ValueError, LookupError, AttributeError, RecursionError) as error:  # a value that is invalid for its tag
        result.errors.append(
            InputError(file, node.start_mark.line + 1 if node else None, f"cannot read a value: {error}")
        )


def _infer_syntax_error_cause(data: bytes, line: int) -> str | None:
    """Return the probable cause of a syntax error, in cases where libyaml's message does not show it."""
    context = b"\n".join(data.split(b"\n", line)[max(0, line - 2) : line])
    if re.search(rb"^ *\t", context, re.M) and not data.lstrip().startswith((b"{", b"[")):
        return "YAML cannot be indented with tabs: use spaces"
    if "\N{NO-BREAK SPACE}".encode() in context:
        return "there is a no-break space on this line or the one before: use a plain space"
    if b"{{" in data:
        return "this looks like an unrendered template: pipe in the output of `helm template` instead"
    return None


def _should_load(api_version: str, kind: str) -> bool:
    return kind in ("List", "ResourceList") or is_relevant(api_version, kind.removesuffix("List"))


def _parse_helm_sources(data: bytes) -> dict[int, str]:
    """Map each document's first line to the path in the `# Source:` comment of `helm template`."""
    templates, line, offset = {}, 0, 0
    for match in re.finditer(rb"# Source: ([^\r\n]+)\s+(?:#.*\s+)*", data):
        line, offset = line + data.count(b"\n", offset, match.end()), match.end()
        templates[line] = os.fsdecode(match[1])
    return templates


def _get_type_meta(node: yaml.MappingNode) -> dict[str, str]:
    pairs = ((key.value, value.value) for key, value in node.value)
    return {key: value for key, value in pairs if key in ("apiVersion", "kind") and isinstance(value, str)}


def _iter_objects(node: Any, inherited: dict[str, str]) -> Iterator[tuple[yaml.MappingNode, dict[str, str]]]:
    """Yield the document, or a list's items, which inherit their kind from a typed list such as FlowSchemaList."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _iter_objects(item, inherited)
    elif isinstance(node, yaml.MappingNode):
        type_meta = _get_type_meta(node)
        items = [value for key, value in node.value if key.value == "items"]
        if (kind := type_meta.get("kind", "")).endswith("List") and items:
            item_meta = {} if kind == "List" else type_meta | {"kind": kind.removesuffix("List")}
            yield from _iter_objects(items[-1], item_meta)
        else:
            yield node, inherited


def _find_duplicate_keys(node: yaml.Node, path: FieldPath = ()) -> Iterator[FieldError]:
    if len(path) > 8:  # deeper than any field of the supported kinds
        return
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            if type(item) is not yaml.ScalarNode:
                yield from _find_duplicate_keys(item, (*path, index))
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            name = str(key.value)
            if name in seen and name != "<<":
                yield FieldError((*path, name), "is given twice")
            seen.add(name)
            if type(value) is not yaml.ScalarNode:
                yield from _find_duplicate_keys(value, (*path, name))
