"""Kubernetes label selectors."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from machines.values import LabelValue, Model, QualifiedName, rules

_VALUES_RULE = "In and NotIn need values; Exists and DoesNotExist take none"


class Requirement(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)", _VALUES_RULE)
        )
    )

    key: QualifiedName
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[LabelValue] = Field([], max_length=256)

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            raise ValueError(_VALUES_RULE)
        return self

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Model):
    """A label selector. An empty one selects everything."""

    match_labels: dict[QualifiedName, LabelValue] = Field({}, max_length=64)
    match_expressions: list[Requirement] = Field([], max_length=64)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(r.matches(labels) for r in self.match_expressions)
