from turnmeter import Adapter, Reader, TokenUsage


def normalize(raw):
    return TokenUsage(input=raw["in"], output=raw["out"])


class AcmeReader(Reader):
    @staticmethod
    def recognizes(message):
        return "acme" in message

    def read(self, message, session_id):
        account = self.account(message["acme"])
        account.add(normalize(message))
        return account.end()


ADAPTER = Adapter("acme", normalize, AcmeReader)
