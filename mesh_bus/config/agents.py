"""`agents:` in mesh.yaml."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mesh_bus.config.schema import Strict, Text, Variable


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
