"""Models of the flowcontrol API, with its field names. Mirrors k8s.io/api/flowcontrol/v1/types.go.

As in the server's decoder, null is valid for every type and means Go's zero value. Unknown fields are ignored, so
that objects from a newer server parse; `schema_errors.py` reports them in files.
"""

from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Spec = TypeVar("Spec")
Status = TypeVar("Status")

_FLOAT_TO_INT = BeforeValidator(lambda value: int(value) if type(value) is float and value.is_integer() else value)
Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31), _FLOAT_TO_INT]
Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63), _FLOAT_TO_INT]
TIME_PATTERN = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$"
Time = Annotated[str, Field(pattern=TIME_PATTERN)]
Strings = list[str | None]


class Struct(BaseModel):
    model_config = ConfigDict(defer_build=True, strict=True)


class OwnerReference(Struct):
    apiVersion: str | None = None
    kind: str | None = None
    name: str | None = None
    uid: str | None = None
    controller: bool | None = None
    blockOwnerDeletion: bool | None = None


class ManagedFields(Struct):
    manager: str | None = None
    operation: str | None = None
    apiVersion: str | None = None
    time: Time | None = None
    fieldsType: str | None = None
    fieldsV1: Any = None
    subresource: str | None = None


class Metadata(Struct):
    name: str | None = None
    generateName: str | None = None
    namespace: str | None = None
    selfLink: str | None = None
    uid: str | None = None
    resourceVersion: str | None = None
    generation: Int64 | None = None
    creationTimestamp: Time | None = None
    deletionTimestamp: Time | None = None
    deletionGracePeriodSeconds: Int64 | None = None
    labels: dict[str, str | None] | None = None
    annotations: dict[str, str | None] | None = None
    finalizers: Strings | None = None
    ownerReferences: list[OwnerReference | None] | None = None
    managedFields: list[ManagedFields | None] | None = None


class Manifest(Struct, Generic[Spec, Status]):
    apiVersion: str | None = None
    kind: str | None = None
    metadata: Metadata | None = None
    spec: Spec | None = None
    status: Status | None = None


class Condition(Struct):
    type: str | None = None
    status: str | None = None
    lastTransitionTime: Time | None = None
    reason: str | None = None
    message: str | None = None


class Conditions(Struct):
    conditions: list[Condition | None] | None = None


class NameReference(Struct):
    name: str | None = None


class ServiceAccountSubject(Struct):
    namespace: str | None = None
    name: str | None = None


class Subject(Struct):
    kind: str | None = None
    user: NameReference | None = None
    group: NameReference | None = None
    serviceAccount: ServiceAccountSubject | None = None


class ResourceRule(Struct):
    verbs: Strings | None = None
    apiGroups: Strings | None = None
    resources: Strings | None = None
    namespaces: Strings | None = None
    clusterScope: bool | None = None


class NonResourceRule(Struct):
    verbs: Strings | None = None
    nonResourceURLs: Strings | None = None


class Rule(Struct):
    subjects: list[Subject | None] | None = None
    resourceRules: list[ResourceRule | None] | None = None
    nonResourceRules: list[NonResourceRule | None] | None = None


class Distinguisher(Struct):
    type: str | None = None


class SchemaSpec(Struct):
    priorityLevelConfiguration: NameReference | None = None
    matchingPrecedence: Int32 | None = None
    distinguisherMethod: Distinguisher | None = None
    rules: list[Rule | None] | None = None


class Queuing(Struct):
    queues: Int32 | None = None
    handSize: Int32 | None = None
    queueLengthLimit: Int32 | None = None


class LimitResponse(Struct):
    type: str | None = None
    queuing: Queuing | None = None


class Exempt(Struct):
    nominalConcurrencyShares: Int32 | None = None
    lendablePercent: Int32 | None = None


class Limited(Exempt):
    assuredConcurrencyShares: Int32 | None = None
    """The name of nominalConcurrencyShares before v1beta3. Each version accepts only one of the two."""
    borrowingLimitPercent: Int32 | None = None
    limitResponse: LimitResponse | None = None


class LevelSpec(Struct):
    type: str | None = None
    limited: Limited | None = None
    exempt: Exempt | None = None
