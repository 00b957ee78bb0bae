"""Each simulator draws a true history of one session, and renders what its harness would send.

A simulator is a class with `open(resumed)`, `turn(kind)`, `leave()` and `kill()`, which return lists of `Sent`, and the
kinds of turn that it knows: `SOUND` ones must be metered exactly, and `FAULTY` ones hide something from the stream.
"""

from dataclasses import dataclass, field

from hypothesis import strategies as st

from turnmeter import CacheUsage, TokenUsage

ZERO = TokenUsage(input=0, output=0, cache=CacheUsage())


@dataclass
class Bill:
    tokens: TokenUsage
    cost: float | None = None


@dataclass
class Sent:
    """A message, with the bill of the invocation that it ends. No message stands for the end of the process."""

    message: dict | None
    bill: Bill | None = None
    session: str | None = None


@dataclass
class Process:
    resumed: bool
    sent: list[Sent] = field(default_factory=list)


def request(draw):
    counts = draw(st.tuples(*[st.integers(2, 90_000)] * 4))
    return TokenUsage(input=counts[0], output=counts[1], cache=CacheUsage(read=counts[2], write=counts[3]))


def requests(draw, most=3):
    return [request(draw) for _ in range(draw(st.integers(1, most)))]


def total(usages):
    return sum(usages, ZERO)


def price(tokens):
    return (tokens.input * 300 + tokens.output * 1500 + tokens.cache.read * 30 + tokens.cache.write * 375) / 10**8


@st.composite
def histories(draw, simulator, *, faults, sessions=3, processes=3, epilogue=0):
    """The processes of a connection on which several sessions interleave, ending in `epilogue` plain turns."""
    variant = draw(st.sampled_from(simulator.variants()))
    count = draw(st.integers(1, sessions if simulator.INTERLEAVES else 1))
    simulated = [simulator(draw, f"s{n}", variant) for n in range(count)]
    history = []
    for index in range(draw(st.integers(1, processes if faults or simulator.restarts_soundly(variant) else 1))):
        process = Process(resumed=index > 0)
        queues = []
        for session in simulated:
            kinds = st.sampled_from(session.SOUND + session.FAULTY if faults else session.SOUND)
            steps = [session.open(process.resumed)]
            steps += [session.turn(kind) for kind in draw(st.lists(kinds, min_size=1, max_size=4))]
            steps += [session.turn("plain") for _ in range(epilogue)]
            if faults and not epilogue and draw(st.integers(0, 3)) == 0:
                steps.append(session.kill())
            else:
                steps.append(session.leave())
            for sent in (sent for step in steps for sent in step):
                sent.session = session.name
            queues.append(steps if simulator.INTERLEAVES == "turns" else [[s] for step in steps for s in step])
        process.sent += simulator.handshake(variant)
        order = [n for n, queue in enumerate(queues) for _ in queue]
        draw(st.randoms(use_true_random=True)).shuffle(order)
        for n in order:
            process.sent += queues[n].pop(0)
        history.append(process)
    return history


class Simulator:
    INTERLEAVES = "messages"

    def __init__(self, draw, name, variant):
        self.draw, self.name, self.variant, self.serial = draw, name, variant, 0

    @staticmethod
    def variants():
        return [None]

    @staticmethod
    def restarts_soundly(variant):
        return True

    @staticmethod
    def handshake(variant):
        return []

    def leave(self):
        return []

    def new_id(self):
        self.serial += 1
        return f"{self.name}-{self.serial}"
