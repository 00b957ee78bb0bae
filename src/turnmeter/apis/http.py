"""The reader of what `turnmeter.tap` sends. Its accounts are kept by invocation, so any number may be open at once.

Every message has the invocation's `key`, and says under `tap` what happened:

| `tap`     | What happened                                                                    |
|-----------|----------------------------------------------------------------------------------|
| `start`   | A block began                                                                    |
| `sent`    | A request is about to be sent                                                    |
| `refused` | That request billed nothing                                                      |
| `usage`   | That request has reported. A later report replaces this one                      |
| `caveat`  | Something may have been billed that no report will show                          |
| `end`     | The block ended                                                                  |
"""

from turnmeter import Adapter, InvocationUsage, Reader, SessionAccount, UsageError
from turnmeter.kit import Fields

__all__: list[str] = []


class Block(SessionAccount):
    """The account of one block. `Meter.close` may end its record early, and its later requests then have a new one."""

    def __init__(self, harness: str, *, session_id: str | None = None) -> None:
        super().__init__(harness, session_id=session_id)
        self.block_id: str | None = None
        self.searches: dict[str, int] = {}  # of each request in the open record

    def on_start(self, message: Fields) -> None:
        self.session_id = message["session"]
        self.block_id = message["id"]
        self.begin(self.block_id, unprompted=message["unprompted"], parent_id=message["parent"])
        self.identify(message["key"])
        self.describe(started_at=message["at"])
        self.refuse()  # The tokens start at zero, which a caveat makes absent.

    def on_sent(self, message: Fields) -> None:
        request = message["request"]
        if not self.is_open:
            self.searches = {}
            self.begin(unprompted=True, parent_id=self.block_id)
            self.identify(message["key"], request)
            self.describe(started_at=message["at"])
        self.searches[request] = 0
        self.expect(request)

    def on_usage(self, message: Fields) -> None:
        request, report = message["request"], message["report"]
        if request not in self.searches:  # An earlier record has counted it.
            return
        tier = report.tier or "standard"
        for index, part in enumerate(report.parts):
            part_id = f"{request}.{index}" if index else request
            self.add(part.tokens, model=part.model, cost=part.cost, request_id=part_id, service_tier=tier)
        self.describe(inference_geo=report.region)
        if report.searches:
            self.searches[request] = report.searches
            self.describe(web_searches=sum(self.searches.values()))
        if report.has_unknown_count:
            self.note("approximate", "tokens")
        if not report.is_final:
            self.expect(request)


class TapReader(Reader[Block]):
    def new_account(self, session_id: str | None) -> Block:
        return Block(self.harness, session_id=session_id)

    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        key, event = message["key"], message["tap"]
        if event == "start":
            self.start(key, resumed=False).on_start(message)
            return None
        block = self.accounts.pop(key) if event == "end" else self.accounts[key]
        if event == "sent":
            block.on_sent(message)
        if not block.is_open:
            return None
        match event:
            case "refused":
                block.refuse(message["request"])
            case "usage":
                block.on_usage(message)
            case "caveat":
                block.note(message["caveat"])
            case "end":
                block.describe(ended_at=message["at"])
                return block.end(message["outcome"])
        return None


def normalize(usage: object) -> None:
    raise UsageError("it has no usage object of its own: name the API, such as 'openai'")


ADAPTER = Adapter("http", normalize, TapReader)
