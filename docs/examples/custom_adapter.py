"""An adapter for an imaginary harness, `acme`, which prints running totals with the cache inside input."""

from turnmeter import Adapter, InvocationUsage, Meter, Reader, TokenUsage, UsageError, register_adapter


def normalize(raw) -> TokenUsage:
    try:
        return TokenUsage.from_inclusive(input=raw["prompt"], output=raw["reply"], cache_read=raw.get("cached"))
    except (KeyError, TypeError) as error:
        raise UsageError(f"expected `prompt` and `reply` counts, not {raw!r}") from error


class AcmeReader(Reader):
    def read(self, message, session_id) -> InvocationUsage | None:
        match message:
            case {"event": "begin", "chat": str(chat), "turn": str(turn)}:
                self.account(chat).begin(turn)
            case {"event": "end", "chat": str(chat)} if self.account(chat).is_open:  # a repeat finds it closed
                account = self.account(chat)
                try:
                    total = normalize(message.get("total"))
                except UsageError:
                    total = None
                    account.note("invalid", "tokens")
                account.observe_tokens(total)
                account.observe_cost(message.get("total_usd"))
                return account.end()
        return None


ADAPTER = Adapter("acme", normalize, AcmeReader)

STREAM = [
    {"event": "begin", "chat": "c1", "turn": "t1"},
    {"event": "end", "chat": "c1", "total": {"prompt": 900, "cached": 0, "reply": 40}, "total_usd": 0.01},
    {"event": "begin", "chat": "c1", "turn": "t2"},
    {"event": "end", "chat": "c1", "total": {"prompt": 1900, "cached": 800, "reply": 90}, "total_usd": 0.014},
]

if __name__ == "__main__":
    register_adapter(ADAPTER)  # a package would name it in the entry-point group `turnmeter.adapters`
    meter = Meter("acme", resumed=False, on_usage=lambda record: print(record.model_dump_json()))
    for message in STREAM:
        meter.feed(message)
