import json

from turnmeter import CacheUsage, Meter, TokenUsage


def tokens(input, output, read=None, write=None, reasoning=None, **durations):
    cached = read is not None or write is not None
    cache = CacheUsage(read=read or 0, write=write or 0, **durations) if cached else None
    return TokenUsage(input=input, output=output, reasoning=reasoning, cache=cache)


def metered(harness, *messages, **options):
    """Every record of these messages, those of `close()` included."""
    records = []
    meter = Meter(harness, on_usage=records.append, **options)
    for message in messages:
        meter.feed(message)
    meter.close()
    return records


def agents_side(*messages):
    """What is left of an ACP connection for one who hears only responses and updates."""
    return [message for message in messages if message.get("method") in (None, "session/update")]


def of_tokens(records):
    """Each record's uncached input, which stands for its tokens, and their caveat."""
    return [(record.tokens and record.tokens.input, record.tokens_caveat) for record in records]


def of_cost(records):
    return [(record.cost, record.cost_caveat) for record in records]


def stored(*records):
    """Records as `--json` prints them."""
    fields = ({"harness": "h", "outcome": "completed", "unprompted": False, **record} for record in records)
    return "\n".join(map(json.dumps, fields)).encode()


def spend(input, model=None, **more):
    counts = {"input": input, "output": 0}
    return {"tokens": counts, "models": [{"model": model, "tokens": counts}] if model else [], **more}
