"""Base types that make a model validate identically in Python and, as a CRD, in the API server."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from tenantlane.apf import names
from tenantlane.apf.meta import Json
from tenantlane.apf.schema_errors import FieldError

GROUP = "tenantlane.io"
API_VERSION = f"{GROUP}/v1alpha1"

DnsLabel = Annotated[str, StringConstraints(max_length=63, pattern=names.DNS_LABEL)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=512)]
DnsSubdomain = Annotated[str, StringConstraints(max_length=253, pattern=names.DNS_SUBDOMAIN)]


DROP_NULL_VALUES = BeforeValidator(
    lambda data: {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data
)
"""For a map field: the server drops null map values too."""


class Constraint(NamedTuple):
    """One constraint, as a CEL rule for the server and as a Python predicate."""

    cel: str
    predicate: Callable[[Any], object]
    message: str

    def __call__(self, value: Any) -> Any:
        if not self.predicate(value):
            raise ValueError(self.message)
        return value

    @property
    def validation(self) -> Json:
        return {"rule": self.cel, "message": self.message}


def apply_constraint(constraint: Constraint) -> Any:
    """Return field metadata that enforces `constraint` in Python and adds it to the CRD."""

    class CelValidator(AfterValidator):
        def __get_pydantic_json_schema__(self, core: Any, handler: Callable[[Any], Json]) -> Json:
            schema = handler(core)
            schema.setdefault("x-kubernetes-validations", []).append(constraint.validation)
            return schema

    return CelValidator(lambda value: constraint(value))


def require_range(minimum: int, maximum: int, reason: str = "") -> Any:
    message = f"must be from {minimum} to {maximum}" + (f": {reason}" if reason else "")
    return apply_constraint(
        Constraint(f"self >= {minimum} && self <= {maximum}", lambda value: minimum <= value <= maximum, message)
    )


def _add_cel_validations(schema: Json, model: type["Model"]) -> None:
    if model.checks:
        schema["x-kubernetes-validations"] = [constraint.validation for constraint in model.checks]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        defer_build=True,
        extra="forbid",
        frozen=True,
        json_schema_extra=_add_cel_validations,
        strict=True,
    )
    checks: ClassVar[tuple[Constraint, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        """The server treats a known field that is null as absent, and 2.0 as 2."""
        if not isinstance(data, dict):
            return data
        return {
            key: int(value) if isinstance(value, float) and value.is_integer() else value
            for key, value in data.items()
            if value is not None or all(key != field.alias for field in cls.model_fields.values())
        }

    @model_validator(mode="after")
    def _run_checks(self) -> Self:
        for constraint in self.checks:
            constraint(self)
        return self

    def dump(self, *, defaults: bool = True) -> Json:
        """With `defaults=False`, include only the fields that were set explicitly."""
        return self.model_dump(by_alias=True, exclude_none=True, exclude_unset=not defaults)


def convert_validation_error(error: ValidationError, root: str = "spec") -> list[FieldError]:
    messages = {"extra_forbidden": "unknown field", "missing": "is required", "model_type": "must be a mapping"}
    return [
        FieldError((root, *entry["loc"]), messages.get(entry["type"], entry["msg"].removeprefix("Value error, ")))
        for entry in error.errors()
    ]


class AccountRef(Model):
    namespace: DnsLabel = Field(description="The ServiceAccount's namespace.")
    name: DnsSubdomain = Field(description="The ServiceAccount's name.")
