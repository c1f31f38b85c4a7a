"""mesh.yaml: what may run."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from mesh_bus.config.schema import Invalid, Section, Strict, Text, did_you_mean, listed


def _variable(name: str) -> str:
    # Some vendors' keys are made of letters, digits and _ too; their length and mix give them away.
    like_a_key = len(name) > 24 and re.search("[a-z]", name) and re.search("[0-9]", name)
    if like_a_key or not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, such as ANTHROPIC_API_KEY, and not its value")
    return name


def _command(value: object) -> object:
    if isinstance(value, str) or not value:
        raise ValueError("each command is a list of words, as in `checks: [[make, test]]`")
    return value


def _agents(value: object) -> object:
    return () if value in ("none", "None") else listed(value)


Variable = Annotated[str, AfterValidator(_variable)]
Command = Annotated[tuple[str, ...], BeforeValidator(_command)]


class Limits(Strict):
    usd_per_month: NonNegativeFloat = 50
    usd_per_session: NonNegativeFloat = 2
    tokens_per_session: NonNegativeInt = 2_000_000
    turns_per_session: NonNegativeInt = 60
    minutes_per_session: PositiveFloat = 30
    sessions_per_day: NonNegativeInt = 200
    sessions_per_thread: NonNegativeInt = 12
    memos_per_session: NonNegativeInt = 20
    concurrent_sessions: NonNegativeInt = 4
    memo_bytes: PositiveInt = 2_000_000


class Price(Strict):
    """USD per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat


class Agent(Strict):
    model: Text
    api_base: str | None = None
    api_key_env: Variable | None = None
    price: Price | None = None
    max_tokens: PositiveInt = 8192
    seconds_per_call: PositiveFloat = 600


class Policy(Strict):
    """What may run in one node."""

    agent: Annotated[tuple[Text, ...], BeforeValidator(_agents)] = ()
    autonomy: Literal["ask", "auto"] = "ask"
    shell: bool = False
    network: bool = False
    sandbox: bool = True
    env: Annotated[tuple[Variable, ...], BeforeValidator(listed)] = ()
    read_only: Annotated[tuple[Text, ...], BeforeValidator(listed)] = ()
    checks: Annotated[tuple[Command, ...], BeforeValidator(listed)] = ()
    limits: Limits = Limits()


class Organization(Strict):
    limits: Limits = Limits()


class Mesh(Strict):
    registry: Text = "registry.yaml"
    inbox: Text = "memos/incoming"
    agents: Section[dict[str, Agent]] = Field(default_factory=dict)
    nodes: Section[dict[str, Policy]] = Field(default_factory=dict)
    organizations: Section[dict[str, Organization]] = Field(default_factory=dict)
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _agents_exist(self) -> Self:
        for node, policy in self.nodes.items():
            for agent in policy.agent:
                if agent not in self.agents:
                    hint = did_you_mean(agent, self.agents)
                    raise Invalid(("nodes", node, "agent"), f"there is no agent `{agent}` under `agents:`{hint}")
        return self

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        for section, names in (("nodes", list(self.nodes)), ("organizations", list(self.organizations))):
            seen: dict[str, str] = {}
            for name in names:
                if (first := seen.setdefault(name.casefold(), name)) != name:
                    raise Invalid((section, name), f"is the same name as `{first}`; merge the two entries")
        return self
