"""Holds Claude Code's own figures and turnmeter's against the API's bill, on a recording of three prompts.

It needs the clone: `python docs/examples/against_the_bill.py`.
"""

import json
from pathlib import Path

from turnmeter import Meter

folder = Path(__file__).parents[2] / "tests/recordings/claude/subagent"
messages = [json.loads(line) for line in (folder / "stream.jsonl").read_text(encoding="utf-8").splitlines()]
results = [message for message in messages if message["type"] == "result"]
bills = json.loads((folder / "truth.json").read_text(encoding="utf-8"))["invocations"]
records = list(Meter("claude", resumed=False).read(messages))

print("| Three prompts to Claude Code | Cost | Output tokens |\n|---|---|---|")
for name, figures in {
    "Its own results, summed": [(each["total_cost_usd"], each["usage"]["output_tokens"]) for each in results],
    "The API's bill": [(each["cost"], each["billed"]["output"]) for each in bills],
    "turnmeter": [(each.cost, each.tokens and each.tokens.output) for each in records],
}.items():
    dollars, output = map(sum, zip(*figures, strict=True))
    print(f"| {name} | ${dollars:.4f} | {output:,} |")
