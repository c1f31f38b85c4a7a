"""One turn of the built-in agent: what the model said, and all that it was told before it spoke again."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field

from mesh_bus.adapters.contract import images_of
from mesh_bus.adapters.lines import Json, encode
from mesh_bus.adapters.replies import Reply, without_thinking
from mesh_bus.text import one_line

IMAGE_TOKENS = 5000  # providers scale an image down: Claude's largest is 4,784 tokens, and the others' are smaller
GAP = "\n[... cut to fit the context window; ask for a smaller part if you need it ...]\n"
_UNSEEN = "[You are not shown the image, since this model or its provider cannot take it. Do not guess what it shows.]"
_SET_ASIDE = "[The image is no longer shown, to fit the context window. Read it again if you need it.]"


@dataclass
class Turn:
    said: Json
    signed: list[Json]  # sent in place of `said`, while all before it is unchanged
    results: list[Json] = field(default_factory=list)  # a message for each call
    # Chat completions takes no image in a result, so on every wire they follow the results, as the user's.
    images: list[Json] = field(default_factory=list)  # a label and an image, for each
    told: list[str] = field(default_factory=list)  # by the bus: a nudge, or the gate's words
    news: list[str] = field(default_factory=list)  # what was new when a later session went on from here

    @classmethod
    def of(cls, reply: Reply, results: Sequence[str], *, blind: bool) -> "Turn":
        turn = cls(reply.message, reply.signed)
        for call, result in zip(reply.calls, results, strict=True):
            text = f"{result}\n{_UNSEEN}" if blind and images_of(result) else str(result)
            turn.results.append({"role": "tool", "tool_call_id": call.id, "content": text or "(no output)"})
            for image in () if blind else images_of(result):
                url = f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
                label = f"An image from your call {call.name} {one_line(encode(call.arguments).decode(), 120)}:"
                # Without `high`, OpenAI's newer models take an image at its full size, and bill for that.
                turn.images.append({"type": "text", "text": label})
                turn.images.append({"type": "image_url", "image_url": {"url": url, "detail": "high"}})
        return turn

    @property
    def messages(self) -> list[Json]:
        contents = [*filter(None, [self.images]), *self.told, *self.news]
        heard = ({"role": "user", "content": content} for content in contents)
        return [*(self.signed or [self.said]), *self.results, *heard]

    @property
    def size(self) -> int:
        """The most tokens that it can be, as no token is shorter than a byte."""
        labels = [part for part in self.images if part["type"] == "text"]
        text = encode([self.said, *self.results, *labels, *self.told, *self.news])
        return len(text) + (len(self.images) - len(labels)) * IMAGE_TOKENS

    @property
    def has_images(self) -> bool:
        return any(part["type"] != "text" for part in self.images)

    @property
    def outline(self) -> list[str]:
        """What is remembered of it if the model cannot summarise it."""
        lines = [f"- You said: {one_line(self.said['content'], 200)}"] if self.said["content"] else []
        for call, result in zip(self.said.get("tool_calls", ()), self.results, strict=True):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            lines.append(f"- {name} {one_line(arguments, 80)} -> {one_line(result['content'], 60)}")
        return lines

    def strip_thinking(self) -> bool:
        before, self.said, self.signed = self.said, without_thinking(self.said), []
        return self.said != before

    def drop_images(self, *, refused: bool) -> bool:
        had = self.has_images
        instead = {"type": "text", "text": _UNSEEN if refused else _SET_ASIDE}
        self.images = [part if part["type"] == "text" else instead for part in self.images]
        return had

    def shorten(self, width: int) -> bool:
        """Keep both ends of each long result, since a command's verdict comes last. False if none was long."""
        before = self.results
        self.results = [{**message, "content": ends(message["content"], width)} for message in before]
        return self.results != before


def ends(text: str, width: int) -> str:
    return text if len(text) <= width + len(GAP) else text[: width // 2] + GAP + text[-(width // 2) :]
