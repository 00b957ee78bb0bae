"""The many spellings of one model's name."""

import re
from functools import lru_cache
from typing import NamedTuple

_SPELLING = re.compile(
    r"""(?P<provider>.*/ | (?:[a-z-]+\.)?(?:anthropic|amazon|meta|mistral|openai|deepseek|qwen)\.)?  # or Bedrock's
        (?P<model>.*?)
        (?:[-@](?P<date>20\d\d-?\d\d-?\d\d))?
        (?:-v\d+:\d+)?  # Bedrock's version
        (?:\[1m\])?  # Claude Code's long context""",
    re.VERBOSE | re.DOTALL,
)


class Name(NamedTuple):
    """A part that a spelling leaves out is `""`."""

    provider: str
    model: str
    date: str

    def may_be(self, other: "Name") -> bool:
        """Whether they are one model, and differ in no part that both give."""
        return self.model == other.model and all(a == b for a, b in zip(self, other, strict=True) if a and b)


@lru_cache(maxsize=1024)
def parse_name(spelling: str) -> Name:
    parts = _SPELLING.fullmatch(spelling.lower())
    assert parts  # any text is a model's name
    provider, model, date = parts.groups("")
    return Name(provider, model.replace(".", "-"), date.replace("-", ""))
