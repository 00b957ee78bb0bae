"""A runtime that calls OpenAI's Responses API itself: `python custom_runtime.py MODEL PROMPT`."""

import json
import sys
from typing import Any

from openai import OpenAI

from turnmeter import InvocationUsage, SessionAccount, normalize

TOOLS: Any = [{"type": "function", "name": "count_words", "parameters": {"properties": {"text": {"type": "string"}}}}]


def invoke(client: OpenAI, account: SessionAccount, model: str, prompt: str) -> InvocationUsage:
    history: Any = [{"role": "user", "content": prompt}]
    while True:
        try:
            response = client.responses.create(model=model, input=history, tools=TOOLS)
        except Exception:
            account.add(None)  # it may have been billed, so the figure is a lower bound
            return account.end("failed")
        account.add(normalize("openai", response.usage), model=response.model, request_id=response.id)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return account.end()
        history += response.output
        for call in calls:
            words = len(json.loads(call.arguments)["text"].split())
            history.append({"type": "function_call_output", "call_id": call.call_id, "output": str(words)})


if __name__ == "__main__":
    print(invoke(OpenAI(), SessionAccount("my-agent", session_id="s1"), *sys.argv[1:]).model_dump_json())
