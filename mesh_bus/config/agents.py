"""`agents:` in mesh.yaml."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from mesh_bus.config.schema import Invalid, Strict, Text, Variable, listed

_MODEL_ONLY = ("max_tokens", "context_tokens", "seconds_per_call", "temperature")


def _words(value: object) -> object:
    if isinstance(value, str) or not value:
        raise ValueError("must be a list of words, as in `command: [my-agent, --headless]`")
    return value


class Price(Strict):
    """USD per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class Agent(Strict):
    """A LiteLLM model, a vendor CLI (which may name its model too), or any command."""

    model: Text = ""
    cli: Text = ""
    command: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    program: Text = ""  # where the CLI is, if not on the daemon's PATH
    api_base: str | None = None
    api_key_env: Variable | None = None
    env: Annotated[tuple[Variable, ...], BeforeValidator(listed)] = ()
    price: Price | None = None
    max_tokens: PositiveInt = 8192
    context_tokens: PositiveInt | None = None  # for a server that cuts what overflows, with no error
    seconds_per_call: PositiveFloat = 600
    temperature: NonNegativeFloat | None = None
    effort: Literal["minimal", "low", "medium", "high", "xhigh", "max"] | None = None

    @property
    def is_process(self) -> bool:
        return bool(self.cli or self.command)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if not (self.model or self.is_process):
            raise Invalid(("model",), "is missing; an agent needs `model:`, `cli:` or `command:`")
        if self.command:
            kind, unused = "command", {"model", "cli", "program", "api_base", "effort", *_MODEL_ONLY}
        elif self.cli == "gemini":
            kind, unused = "cli", {"effort", *_MODEL_ONLY}
        elif self.cli:
            kind, unused = "cli", set(_MODEL_ONLY)
        else:
            kind, unused = "model", {"program", "env"}
        for key in sorted(unused & self.model_fields_set):
            raise Invalid((key,), f"has no effect on an agent with `{kind}:`; remove one of the two")
        return self
