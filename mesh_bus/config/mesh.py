"""mesh.yaml: what may run."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt


class Strict(BaseModel):
    """A misspelt key is an error, since it might have been a limit."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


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
    model: str
    api_base: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    max_tokens: PositiveInt = 8192
    seconds_per_call: PositiveFloat = 600


class Policy(Strict):
    """What may run in one node."""

    agent: tuple[str, ...] = ()
    autonomy: Literal["ask", "auto"] = "ask"
    shell: bool = False
    network: bool = False
    sandbox: bool = True
    env: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    checks: tuple[tuple[str, ...], ...] = ()
    limits: Limits = Limits()


class Organization(Strict):
    limits: Limits = Limits()


class Mesh(Strict):
    registry: str = "registry.yaml"
    inbox: str = "memos/incoming"
    agents: dict[str, Agent] = {}
    nodes: dict[str, Policy] = {}
    organizations: dict[str, Organization] = {}
    limits: Limits = Limits()
