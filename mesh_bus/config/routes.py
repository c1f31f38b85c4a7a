"""routes.yaml: the routing rules."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from mesh_bus.config.schema import Invalid, Strict, Text, listed

# An empty list is refused rather than read as "anything": that would widen a rule unnoticed.
Globs = Annotated[tuple[Text, ...], Field(min_length=1), BeforeValidator(listed)]


class Match(Strict):
    """Every key that is given must match; within a key, any glob may."""

    sender: Globs = Field(default=(), alias="from")
    to: Globs = ()
    subject: Globs = ()
    type: Globs = ()
    priority: Globs = ()
    file: Globs = ()


class Rule(Strict):
    name: Text
    match: Match = Match()
    to: Text | None = None
    action: Literal["deliver", "hold", "reject"] = "deliver"
    cross_organizations: bool = False

    @field_validator("match", mode="before")
    @classmethod
    def _match_is_not_blank(cls, value: object) -> object:
        if value is None:
            raise ValueError("has nothing under it; write `match: {}` if the rule is for every memo")
        return value

    @field_validator("to", mode="before")
    @classmethod
    def _target_is_not_blank(cls, value: object) -> object:
        if value is None:
            raise ValueError("has no value; name a node or remove the line")
        return value


class Routes(Strict):
    rules: Annotated[tuple[Rule, ...], BeforeValidator(listed)] = ()

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        # An approval lifts a hold by its rule's name, so it would lift both.
        seen: dict[str, int] = {}
        for index, rule in enumerate(self.rules):
            if seen.setdefault(rule.name, index) != index:
                raise Invalid(("rules", index, "name"), f"another rule is already called `{rule.name}`; rename one")
        return self
