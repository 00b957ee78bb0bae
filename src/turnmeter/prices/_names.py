"""The many spellings of one model's name."""

import re
from functools import lru_cache
from typing import NamedTuple

_NO_PART_OF_THE_NAME = re.compile(
    r"""(?:^|(?<=/))arn:aws.*/  # Bedrock's ARN ends in the model's id.
        | ^models/  # Google's API puts this before each name.
        | (?<=/)(?:converse|invoke|responses)/  # LiteLLM names the seller's API.
        | \[1m\]$  # Claude Code's long context""",
    re.VERBOSE,
)
# LangChain and Pydantic AI write `openai:gpt-5.5`. Neither Ollama's `mistral:latest` nor OpenAI's `ft:` is a seller.
_SELLER_AND_COLON = re.compile(r"^(?!ft:|arn:)([a-z][a-z_-]*):(?=[a-z]+[-\d./:])")
_VERTEX = re.compile(r"^(?:publishers/[^/]+/models|google-vertex-anthropic)/")  # as its API and OpenCode write it
_BEDROCK = re.compile(r"^(?:amazon-bedrock|bedrock_converse)/")  # as OpenCode and LangChain write it
_PARTS = re.compile(
    r"""(?P<path>.*/)?
        (?P<bedrock>(?:[a-z-]+\.)?(?:anthropic|amazon|meta|mistral|openai|deepseek|qwen)\.)?
        (?P<model>.*?)
        (?:[-@](?P<date>20\d\d-?\d\d-?\d\d|latest|default))?
        (?:-v\d+:\d+ | (?(bedrock)(?:-v\d+|-\d+:\d+)))?  # Bedrock's version""",
    re.VERBOSE | re.DOTALL,
)


class Name(NamedTuple):
    """A part that a spelling leaves out is `""`."""

    provider: str
    cloud: str  # what the form of an id tells: Vertex, or Bedrock's region and vendor
    model: str
    date: str

    def may_be(self, other: "Name") -> bool:
        """Whether they are one model, and differ in no part that both give."""
        if self.model != other.model:
            return False
        return all(mine == theirs for mine, theirs in zip(self, other, strict=True) if mine and theirs)

    def equal_parts(self, other: "Name") -> int:
        return sum(mine == theirs for mine, theirs in zip(self, other, strict=True))


def plain_spelling(spelling: str) -> str:
    """The name as `seller/model` or `model`, in lower case, and without what an API or a framework adds to it."""
    name = _SELLER_AND_COLON.sub(r"\1/", spelling.lower())
    name = _VERTEX.sub("google-vertex/", name)
    name = _BEDROCK.sub("bedrock/", name)
    return _NO_PART_OF_THE_NAME.sub("", name)


@lru_cache(maxsize=1024)
def parse_name(spelling: str) -> Name:
    parts = _PARTS.fullmatch(plain_spelling(spelling))
    assert parts  # The pattern matches any text.
    path, bedrock, model, date = parts.groups("")
    model, date = model.replace(".", "-"), date.replace("-", "")
    if bedrock:
        return Name(path or "bedrock/", bedrock, model, date)
    cloud = "vertex" if "@" in spelling else ""
    return Name(path, cloud, model, date)
