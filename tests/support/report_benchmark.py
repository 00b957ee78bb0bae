"""The daily report on 300 MB of logs: `python tests/support/report_benchmark.py [PEER ARGUMENT ...]`.

Each figure is of the whole process, start-up included, and is the best of five rounds. A first run finds no cache. A
second follows more work: three sessions have grown, one of them very long, and there is a new session and a fork.
It exits 1 if a ratio is above its limit, or the cached records do not add up to the bill. Any arguments are another
tool's command, which is timed on the same home. It needs Linux or macOS.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from heavy_user import Home

LIMITS = {"first run": 2.4, "second run": 0.55, "second run, last day": 0.47}  # of CPU time, against `json.loads`
ROUNDS = 5
COMMAND = [sys.executable, "-m", "turnmeter", "--logs"]


class Seconds(NamedTuple):
    cpu: float
    wall: float


def output_of(line, home):
    environment = {"HOME": str(home.root), "TZ": "UTC", "PATH": os.environ["PATH"]}
    return subprocess.check_output(line, env=environment, cwd=home.root, stdin=subprocess.DEVNULL)


def cpu_of_children():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def timed(line, home):
    cpu, wall = cpu_of_children(), time.perf_counter()
    output_of(line, home)
    return Seconds(cpu_of_children() - cpu, time.perf_counter() - wall)


def parsing(home):
    paths = [*home.root.rglob("*.jsonl")]
    cpu, wall = time.process_time(), time.perf_counter()
    for path in paths:
        with path.open("rb", buffering=2**16) as file:
            for line in file:
                json.loads(line)
    return Seconds(time.process_time() - cpu, time.perf_counter() - wall)


def one_round(home, peer):
    shutil.rmtree(home.root / ".cache", ignore_errors=True)
    yield "json.loads alone", parsing(home)
    yield "first run", timed([*COMMAND, "--by", "day"], home)
    home.grow()
    yield "second run", timed([*COMMAND, "--by", "day"], home)
    if peer:
        yield "the peer", timed(peer, home)
    home.grow()
    yield "second run, last day", timed([*COMMAND, "--by", "day", "--since", str(home.end)], home)


def counted(home):
    total = Counter()
    for record in map(json.loads, output_of([*COMMAND, "--json"], home).splitlines()):
        tokens = record["tokens"]
        total.update(input=tokens["input"], output=tokens["output"], requests=record["requests"])
        total.update(cache_read=tokens["cache"]["read"], cache_write=tokens["cache"]["write"])
    return total


def main():
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        home = Home(folder)
        for _ in range(ROUNDS):
            for name, seconds in one_round(home, peer=sys.argv[1:]):
                times[name].append(seconds)
        missed = counted(home) != home.billed
    print(f"{home.size / 1e6:.0f} MB, and the records {'differ from' if missed else 'add up to'} the bill")
    print(f"{'work':24}{'wall, s':>9}{'CPU, s':>9}{'ratio':>7}{'limit':>7}")
    floor = min(times["json.loads alone"]).cpu
    for name, rounds in times.items():
        cpu, wall = map(min, zip(*rounds, strict=True))
        print(f"{name:24}{wall:9.2f}{cpu:9.2f}{cpu / floor:7.2f}{LIMITS.get(name, ''):>7}")
        if name in LIMITS:
            missed |= cpu / floor > LIMITS[name]
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
