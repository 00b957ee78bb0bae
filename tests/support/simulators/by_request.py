"""One simulator for every harness that has a start, requests and an end. A renderer says how it prints them."""

from . import Bill, Sent, Simulator, price, request, requests, total
from .renderers import RENDERERS


class ByRequest(Simulator):
    SOUND = ("plain",)
    FAULTY = ("dropped",)

    def __init__(self, draw, name, variant):
        super().__init__(draw, name, variant)
        self.renderer = self.RENDERER(name)

    def open(self, resumed):
        return [*map(Sent, self.renderer.open())]

    def turn(self, kind):
        messages, billed = self.work(drops_one=kind == "dropped")
        *before, last = self.renderer.end()
        return [*map(Sent, messages + before), Sent(last, self.bill(billed))]

    def kill(self):
        messages, billed = self.work(drops_one=False)
        in_flight = self.renderer.billable(request(self.draw))
        return [*map(Sent, messages), Sent(None, self.bill([*billed, in_flight]))]

    def work(self, *, drops_one):
        renderer, billed = self.renderer, [*map(self.renderer.billable, requests(self.draw))]
        messages = renderer.start() + (renderer.dropped() if drops_one else [])
        for tokens in billed:
            messages += renderer.request(tokens, price(tokens))
        return messages, billed + [renderer.billable(request(self.draw))] * drops_one

    def bill(self, billed):
        return Bill(total(billed), round(sum(map(price, billed)), 10) if self.renderer.HAS_COST else None)


def simulator_of(renderer):
    members = {"RENDERER": renderer, "HARNESS": renderer.HARNESS, "INTERLEAVES": renderer.INTERLEAVES and "messages"}
    return type(renderer.__name__, (ByRequest,), members)


BY_REQUEST = [*map(simulator_of, RENDERERS)]
