"""A runtime that counts its requests by hand, as where the tap cannot see: `python custom_runtime.py MODEL PROMPT`."""

import json
import logging
import sys
from typing import Any
from uuid import uuid4

from openai import APIStatusError, OpenAI
from openai.types.responses import Response

from turnmeter import InvocationUsage, SessionAccount, normalize

TOOLS: Any = [{"type": "function", "name": "count_words", "parameters": {"properties": {"text": {"type": "string"}}}}]
MAY_BE_BILLED = (408, 499, 502, 504, 520, 524)  # Something in between gave up, and the model may have gone on.


def count_words(text: str) -> int:
    return len(text.split())


def ask(client: OpenAI, account: SessionAccount, model: str, history: Any) -> Response:
    request = uuid4().hex
    account.expect(request)  # The record is partial unless `add` or `refuse` follows.
    try:
        # The SDK's own retries would be hidden. To retry, call `ask` again.
        response = client.with_options(max_retries=0).responses.create(model=model, input=history, tools=TOOLS)
    except APIStatusError as error:
        if error.status_code not in MAY_BE_BILLED:
            account.refuse(request)
        raise
    tokens = normalize("openai", response.usage)
    account.add(tokens, model=response.model, request_id=request, service_tier=response.service_tier)
    return response


def tool_loop(client: OpenAI, account: SessionAccount, model: str, prompt: str) -> None:
    history: Any = [{"role": "user", "content": prompt}]
    while True:
        response = ask(client, account, model, history)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return
        history += response.output
        for call in calls:
            words = count_words(json.loads(call.arguments)["text"])
            history.append({"type": "function_call_output", "call_id": call.call_id, "output": str(words)})


def invoke(client: OpenAI, account: SessionAccount, model: str, prompt: str) -> InvocationUsage:
    """However the prompt ends, its record ends too, so that nothing of it is left for the next."""
    try:
        tool_loop(client, account, model, prompt)
    except KeyboardInterrupt:
        return account.end("cancelled")
    except Exception:
        logging.exception("The prompt failed")
        return account.end("failed")
    return account.end()


if __name__ == "__main__":
    print(invoke(OpenAI(), SessionAccount("my-agent", session_id="s1"), *sys.argv[1:]).model_dump_json())
