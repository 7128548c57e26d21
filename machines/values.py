"""Value types that the API objects share: durations, amounts, names and times."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any

import durationpy
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema
from pydantic.alias_generators import to_camel

Json = dict[str, Any]

GROUP = "nodemend.dev"
API_VERSION = f"{GROUP}/v1alpha1"
NEVER = math.inf

_DURATION = r"^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,6})$"
_LONGEST_S = 10 * 365 * 86400
_AMOUNT = r"^([0-9]{1,9}|(100|[0-9]{1,2})%)$"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_WORD = r"([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9]"


class Model(BaseModel):
    """Snake case in Python, camel case on the wire. An unknown field is an error, never dropped."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
    )

    def wire(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


class OpenModel(Model):
    """A part of a status. Fields that a later release wrote are kept, so that two releases can run side by side."""

    model_config = ConfigDict(extra="allow")


def rules(*checks: tuple[str, str]) -> Json:
    """Schema extras that make the API server enforce (CEL rule, message) pairs."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in checks]}


def problems(error: ValidationError) -> str:
    """A validation error on one line, with each field's path and none of the input, which may be secret."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        for problem in error.errors(include_input=False)
    )


@lru_cache(maxsize=1024)
def seconds(duration: str) -> float:
    return float(durationpy.from_str(duration).total_seconds())


@lru_cache(maxsize=1024)
def span(length: float) -> str:
    """Seconds as a Go duration, rounded for reading."""
    return str(durationpy.to_str(timedelta(seconds=round(length, 0 if length >= 10 else 1)))) if length >= 0.1 else "0s"


def _go_duration(text: object) -> str:
    if not isinstance(text, str) or not re.fullmatch(_DURATION, text):
        raise ValueError("must be a duration with a unit, such as 90s, 5m or 1h30m")
    if seconds(text) > _LONGEST_S:
        raise ValueError("must be at most 10 years")
    return text


def _amount(value: object) -> int | str:
    if not isinstance(value, int | str) or not re.fullmatch(_AMOUNT, str(value)):
        raise ValueError("must be a count such as 2, or a percentage from 0% to 100%")
    return value


Duration = Annotated[
    str, BeforeValidator(_go_duration), WithJsonSchema({"type": "string", "pattern": _DURATION, "maxLength": 64})
]
Amount = Annotated[
    int | str,
    BeforeValidator(_amount),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _AMOUNT, "minimum": 0, "maximum": 999_999_999}),
]
Name = Annotated[str, Field(pattern=rf"^{_DNS_LABEL}(\.{_DNS_LABEL})*$", max_length=253)]
QualifiedName = Annotated[str, Field(pattern=rf"^({_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_WORD}$", max_length=316)]
LabelValue = Annotated[str, Field(pattern=rf"^({_WORD})?$", max_length=63)]
Time = Annotated[datetime, AfterValidator(lambda moment: moment.astimezone(UTC))]


def share(amount: int | str, total: int) -> int:
    """A count, or a percentage of `total` rounded down but to no less than 1. Zero means none."""
    if isinstance(amount, int) or not amount.endswith("%"):
        return int(amount)
    percent = int(amount[:-1])
    return max(1, total * percent // 100) if percent else 0


def moment(when: float) -> datetime:
    return datetime.fromtimestamp(round(when, 3), UTC)


def stamp(when: float) -> str:
    """RFC 3339 to the second, as Kubernetes writes it."""
    return datetime.fromtimestamp(int(when), UTC).isoformat().replace("+00:00", "Z")


@lru_cache(maxsize=1024)
def epoch(text: str | None) -> float:
    """An RFC 3339 time in seconds; 0 if there is none. One without a zone is a ValueError."""
    if not text:
        return 0.0
    parsed = datetime.fromisoformat(text)
    if parsed.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone")
    return parsed.timestamp()
