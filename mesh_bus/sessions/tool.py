"""A tool for a model: a function whose signature is its schema, and whose docstring is what the model reads."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from mesh_bus.adapters.contract import ToolSpec
from mesh_bus.config.mesh import Policy
from mesh_bus.errors import Refused


@dataclass(frozen=True)
class Tool:
    function: Callable[..., str]
    granted: Callable[[Policy], bool] = lambda policy: True
    acts: bool = True  # False: it only looks, so a session cut off after it can simply start again

    @cached_property
    def _arguments(self) -> type[BaseModel]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        fields: dict[str, Any] = {
            p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
        }
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        return create_model(self.function.__name__, __config__=config, **fields)

    @cached_property
    def spec(self) -> ToolSpec:
        schema = self._arguments.model_json_schema()
        kept = ("type", "items")
        properties = {name: {k: v for k, v in p.items() if k in kept} for name, p in schema["properties"].items()}
        parameters = {"type": "object", "properties": properties, "required": schema.get("required", [])}
        return ToolSpec(self.function.__name__, inspect.getdoc(self.function) or "", parameters)

    def is_offered(self, policy: Policy) -> bool:
        """The operator's own tool of the same name comes first."""
        return self.granted(policy) and self.spec.name not in policy.tools

    def __call__(self, subject: object, arguments: Mapping[str, Any]) -> str:
        """`subject` is the function's first argument, such as a session."""
        try:
            checked = self._arguments.model_validate({k: v for k, v in arguments.items() if v is not None})
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            takes = ", ".join(self._arguments.model_fields)
            raise Refused(f"Wrong arguments ({faults}). Call {self.spec.name}({takes}) again.") from None
        return self.function(subject, **dict(checked))


def result_of(call: Callable[[], str]) -> str:
    """A failure comes back as text, since the model may be able to mend it."""
    try:
        return call()
    except Refused as error:
        return f"Error: {error}"
    except (OSError, ValueError) as error:
        return f"Error: {getattr(error, 'strerror', None) or error}. Mend the arguments, or try another way."
