"""Which requests are a model's. A host's name tells nothing, since any gateway may stand before the provider."""

import json
import re
from urllib.parse import unquote

_BEDROCK = re.compile(r"/model/(.+)/(?:converse|invoke)[a-z-]*$")
_BILLED = re.compile(
    r"""(  /chat/completions
         | /(v\d\w*|openai|deployments/[^/]+)
           /( (fim/|agents/)?completions | responses(/compact)? | embeddings | messages(/batches)? | batches
            | interactions | conversations | videos | threads/([^/]+/)?runs
            | images/(generations|edits) | audio/(speech|transcriptions|translations) )
         | /models/[^/]+:( (stream|batch)?generateContent | (stream)?rawPredict | (batch)?embedContents? | predict\w* )
         | /endpoints/[^/]+:(stream)?generateContent
       )/?$""",
    re.VERBOSE | re.IGNORECASE,
)
# Other services have such paths too, as for a chat's or a mailer's messages.
_COMMON_WORDS = re.compile(r"/v\d\w*/(messages|responses|batches|interactions|conversations|videos)/?$")
_NAMES_A_MODEL = re.compile(rb'"(model|agent|agent_id|input_file_id|input_files|prompt|input|messages)"\s*:')
_FREE = re.compile(
    r"(count[_-]?tokens|input_tokens|tokenize|token_counter|moderations)(:rawPredict)?/?$", re.IGNORECASE
)
_PROMPTS = {"messages", "message", "prompt", "input", "inputs", "contents", "texts", "documents", "document"}


def is_a_model_request(method: str, path: str, body: object) -> bool:
    """Whether it is posted to a known path or, to any other, its JSON names a model and has a prompt.

    `body` is bytes, text or parsed JSON. Anything else is a body that the tap cannot look at.
    """
    if method.upper() != "POST" or _FREE.search(path):
        return False
    if isinstance(body, str):
        body = body.encode(errors="replace")
    if _COMMON_WORDS.search(path) and _is_json_with_no_model(body):
        return False
    if _BILLED.search(path) or _BEDROCK.search(path):
        return True
    return _asks_a_model(body)


def model_in(path: str) -> str | None:
    """Bedrock's id of the model. Its prefix decides the price, and the response does not have it."""
    match = _BEDROCK.search(path)
    return unquote(match[1]) if match else None


def _is_json_with_no_model(body: object) -> bool:
    return isinstance(body, bytes) and body.startswith(b'{"') and not _NAMES_A_MODEL.search(body)


def _asks_a_model(body: object) -> bool:
    if isinstance(body, bytes) and b'"model"' in body:
        try:
            body = json.loads(body)
        except ValueError:
            return False
    if not isinstance(body, dict):
        return False
    return isinstance(body.get("model"), str) and not _PROMPTS.isdisjoint(body)
