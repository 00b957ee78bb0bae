"""The recordings and logs of real harnesses, and their judgement against the bill.

`python tests/support/corpus.py` prints the score. `recordings/README.md` describes the files and the views.
"""

import json
import shutil
from collections import Counter, defaultdict
from itertools import takewhile
from pathlib import Path

from turnmeter import Meter, MeterState, TokenUsage, UsageTotal, logs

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
            "unstated": self.harness in ("claude", "qwen") or self.format == "exec-json",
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
            yield from judge_details(own, invocation)
        yield from ("wrong: a record of no invocation" for strays in records.values() for _ in strays)


class Log:
    """A harness's home folder. Its invocations are in the order of their start."""

    views = ("log",)

    def __init__(self, folder):
        self.home, self.name = folder / "home", f"{folder.parent.name}/{folder.name}"
        self.invocations = json.loads((folder / "truth.json").read_text(encoding="utf-8"))["invocations"]

    def verdicts(self, view="log"):
        prompted = [record for record in logs.read(self.home) if not record.unprompted]
        records = sorted(prompted, key=lambda record: record.started_at)
        due = sum(any(four(invocation["billed"])) for invocation in self.invocations)
        for invocation in self.invocations:
            is_billed = any(four(invocation["billed"]))
            is_its_own = bool(records) and records[0].session_id == invocation["session"]
            if is_its_own and not is_billed:  # such an invocation may have a record or not
                is_its_own = len(records) > due and not (records[0].tokens and records[0].tokens.total)
            own = [records.pop(0)] if is_its_own else []
            due -= is_billed
            for figure in ("tokens", "cost"):
                yield judge(own, invocation, figure, invocation["expect"][figure])
            yield from judge_details(own, invocation)
        yield from ("wrong: a record of no invocation" for _ in records)


class Pair(Recording):
    """A recording, with the home folder that the same run left."""

    def __init__(self, folder):
        super().__init__(folder)
        self.home = folder / "home"

    def home_after(self, processes, copy):
        """Make `copy` the home as it was when that many processes had ended."""
        files = [stream["file"] for stream in self.streams[:processes]]
        prompts = sum(invocation["stream"] in files for invocation in self.invocations)
        [main] = self.home.rglob(f"*{self.invocations[0]['session']}.jsonl")
        entries = [*map(json.loads, main.read_text(encoding="utf-8").splitlines())]
        starts = [
            entry["timestamp"]
            for entry in entries
            if entry.get("operation") == "enqueue" or entry.get("payload", {}).get("type") == "task_started"
        ]
        until = starts[prompts] if processes < len(self.streams) else "~"
        shutil.copytree(self.home, copy, dirs_exist_ok=True)
        for path in [*copy.rglob("*.jsonl*")]:
            lines = path.read_bytes().splitlines(keepends=True)
            kept = [*takewhile(lambda line: json.loads(line).get("timestamp", "") < until, lines)]
            path.write_bytes(b"".join(kept))
            if not any(b'"timestamp"' in line for line in kept):
                path.unlink()
        return copy


def as_sdk_passes_on(message):
    """Claude's Python SDK keeps control responses and the since-last-result key to itself."""
    if message.get("type") == "control_response":
        return {}
    return {key: value for key, value in message.items() if key != "model_usage_since_last_result"}


def flat(tokens):
    """Tokens, or a bill in their JSON shape, as one flat dict with all four disjoint counts."""
    counts = tokens.model_dump() if isinstance(tokens, TokenUsage) else dict(tokens)
    return dict.fromkeys(COUNTS, 0) | counts.pop("cache", {}) | counts


def four(tokens):
    return [flat(tokens)[name] for name in COUNTS]


def judge_details(records, invocation):
    """What is wrong with the rows and the request counts beside exact tokens."""
    if any(record.tokens_caveat for record in records) or judge(records, invocation, "tokens", "exact") != "exact":
        return
    records = [record for record in records if record.tokens and record.tokens.total]
    requests = [request for request in invocation["requests"] if not request.get("unseen") and any(four(request))]
    named, billed = defaultdict(Counter), defaultdict(Counter)
    for row in (row for record in records for row in record.models if row.model and row.tokens):
        named[row.model.removesuffix("[1m]").rpartition("/")[2]].update(dict(enumerate(four(row.tokens))))
    for request in requests:
        billed[request["model"].rpartition("/")[2]].update(dict(enumerate(four(request))))
    expect = invocation["expect"].get("models")
    if expect != "unknowable" and any(named[model] - billed[model] for model in named):
        yield "wrong: another model's tokens"
    if expect == "exact" and any(billed[model] - named[model] for model in billed):
        yield "wrong: a model is not named"
    counts = [record.requests for record in records]
    if records and None not in counts and sum(counts) != len(requests):
        yield "wrong: the number of requests"
    bounds = [record.max_request_input for record in records]
    if records and None not in bounds and max(bounds) < max(sum(four(each)) - each["output"] for each in requests):
        yield "wrong: a request is above max_request_input"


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


def find(root, kind=Recording):
    return {r.name: r for r in (kind(path.parent) for path in sorted(Path(root).rglob("truth.json")))}


RECORDINGS = find(Path(__file__).parents[1] / "recordings")
LOGS = find(Path(__file__).parents[1] / "logs", Log)
PAIRS = find(Path(__file__).parents[1] / "pairs", Pair)


def score(recordings):
    return Counter(verdict for r in recordings.values() for view in r.views for verdict in r.verdicts(view))


if __name__ == "__main__":
    for kind, found in (("recordings", RECORDINGS), ("logs", LOGS)):
        print(f"{len(found)} {kind}", *(f"{n:5} {verdict}" for verdict, n in score(found).most_common()), sep="\n")
