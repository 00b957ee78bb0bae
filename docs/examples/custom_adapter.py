"""An adapter for an imaginary harness, `acme`, which reports each request, with the cache inside input."""

from typing import Any

from turnmeter import Adapter, InvocationUsage, Meter, TokenUsage, register_adapter
from turnmeter.kit import Fields, RequestReader, fields, inclusive_tokens, knows, read_counts, text

COUNTS = ("prompt", "reply", "cached")


@knows(*COUNTS)
def normalize(usage: object) -> TokenUsage:
    prompt, reply, cached = read_counts(fields(usage), COUNTS, required=2)
    return inclusive_tokens(prompt, reply, read=cached)


class AcmeReader(RequestReader):
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        match message:
            case {"event": "begin", "chat": str(chat), "turn": str(turn)} if not self.is_repeat(("turn", chat, turn)):
                ended = self.on_start(chat, turn)
                self.on_work(chat).identify(chat, turn)
                return ended
            case {"event": "call", "chat": str(chat), "id": str(call)} if not self.is_repeat(("call", chat, call)):
                tokens = self.on_work(chat).read_tokens(normalize, message.get("usage"))
                self.on_request(chat, tokens, model=text(message.get("model")), cost=message.get("usd"))
            case {"event": "end", "chat": str(chat)}:
                return self.on_end(chat)
        return None


ADAPTER = Adapter("acme", normalize, AcmeReader)

STREAM: list[dict[str, Any]] = [
    {"event": "begin", "chat": "c1", "turn": "t1"},
    {"event": "call", "chat": "c1", "id": "r1", "usage": {"prompt": 900, "reply": 40}, "usd": 0.01},
    {"event": "call", "chat": "c1", "id": "r2", "usage": {"prompt": 1000, "cached": 800, "reply": 50}, "usd": 0.004},
    {"event": "end", "chat": "c1"},
]

if __name__ == "__main__":
    register_adapter(ADAPTER)  # a package would name it in the entry-point group `turnmeter.adapters`
    for record in Meter("acme").read(STREAM):
        print(record.model_dump_json())
