"""The recordings of real harnesses, and their judgement against the bill. `python tests/corpus.py` prints the score.

`recordings/README.md` describes the files and the views.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from turnmeter import Meter, MeterState, TokenUsage, UsageTotal

COUNTS = ("input", "output", "read", "write")


class Recording:
    def __init__(self, folder):
        truth = json.loads((folder / "truth.json").read_text(encoding="utf-8"))
        self.folder, self.name = folder, f"{folder.parent.name}/{folder.name}"
        self.harness, self.version, self.format = truth["harness"], truth["version"], truth["format"]
        self.streams, self.invocations = truth["streams"], truth["invocations"]

    def lines(self, file="stream.jsonl"):
        return (self.folder / file).read_text(encoding="utf-8").splitlines()

    def messages(self, file="stream.jsonl"):
        return [json.loads(line) for line in self.lines(file)]

    @property
    def views(self):
        applies = {
            "wire": True,
            "cold": len(self.streams) > 1,
            "sdk": self.harness == "claude",
            "unstated": self.harness == "claude" or self.format == "exec-json",
        }
        return [view for view in applies if applies[view]]

    def replay(self, view="wire"):
        """The records by (file, line number), where line 0 is `close()`."""
        records, state = defaultdict(list), None
        for stream in self.streams:
            meter = Meter(self.harness, resumed=None if view == "unstated" else stream["resumed"], state=state)
            for number, message in enumerate(self.messages(stream["file"]), 1):
                if record := meter.feed(as_sdk_passes_on(message) if view in ("sdk", "unstated") else message):
                    records[stream["file"], number].append(record)
            records[stream["file"], 0] += meter.close()
            if view in ("wire", "sdk"):
                state = MeterState.model_validate_json(meter.state().model_dump_json())
        return records

    def records(self, view="wire"):
        return [record for found in self.replay(view).values() for record in found]

    def verdicts(self, view):
        """A verdict on each figure of each invocation. Those that start with "wrong" break the promise."""
        records = self.replay(view)
        for invocation in self.invocations:
            own = [record for line in invocation["ends"] for record in records.pop((invocation["stream"], line), [])]
            for figure in ("tokens", "cost"):
                expect = invocation["expect"][figure]
                if expect == "exact" and view in invocation.get("weakerViews", ()):
                    expect = "flagged"
                yield judge(own, invocation, figure, expect)
        yield from ("wrong: a record of no invocation" for strays in records.values() for _ in strays)


def as_sdk_passes_on(message):
    """Claude's Python SDK keeps control responses and the since-last-result key to itself."""
    if message.get("type") == "control_response":
        return {}
    return {key: value for key, value in message.items() if key != "model_usage_since_last_result"}


def flat(tokens):
    """Tokens, or a bill in their JSON shape, as one flat dict with all four disjoint counts."""
    counts = tokens.model_dump() if isinstance(tokens, TokenUsage) else dict(tokens)
    return dict.fromkeys(COUNTS, 0) | counts.pop("cache", {}) | counts


def judge(records, invocation, figure, expect):
    got = getattr(UsageTotal.of(records), figure)
    caveats = {getattr(record, f"{figure}_caveat") for record in records} - {None}
    if expect == "absent":
        return "not reported" if got is None else "wrong: invented"
    if got is None:
        equal, errors = False, []
    elif figure == "cost":
        errors = [] if invocation["cost"] is None else [round(got - invocation["cost"], 9)]
        equal = errors == [0]
    else:
        got, billed = flat(got), flat(invocation["billed"])
        due = {name for name in billed if billed[name]} - set(invocation.get("unreported", ()))
        errors = [got[name] - billed[name] for name in COUNTS]
        equal = all(got.get(name, 0) == billed.get(name, 0) for name in due | got.keys())
    if equal:
        return "exact, with a caveat" if caveats and expect == "exact" else "exact"
    if expect == "unknowable":
        return "not shown by the stream"
    if expect == "exact":
        return "wrong: not recovered"
    if got is None:
        return "absent"
    unreported = any(request.get("provider_usage") == "none" for request in invocation["requests"])
    if caveats == {"partial"} and any(error > 0 for error in errors):
        return "wrong: partial, yet above the bill"
    if caveats == {"shared"} and any(error < 0 for error in errors) and not unreported:
        return "wrong: shared, yet below the bill"
    return "inexact, with a caveat" if caveats else "wrong: silently"


def find(root):
    return {r.name: r for r in (Recording(path.parent) for path in sorted(Path(root).rglob("truth.json")))}


RECORDINGS = find(Path(__file__).parent / "recordings")


def score(recordings):
    return Counter(verdict for r in recordings.values() for view in r.views for verdict in r.verdicts(view))


if __name__ == "__main__":
    recordings = find(sys.argv[1]) if sys.argv[1:] else RECORDINGS
    verdicts = score(recordings)
    print(f"{len(recordings)} recordings", *(f"{n:5} {verdict}" for verdict, n in verdicts.most_common()), sep="\n")
    sys.exit(not verdicts or any(verdict.startswith("wrong") for verdict in verdicts))
