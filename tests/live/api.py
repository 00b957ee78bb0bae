"""Scripted Messages, Responses, Chat Completions and Gemini APIs on loopback, whose log is the bill.

A prompt holds a tag such as `[[3:tools]]`, and each request under that tag plays the next step of that script.
"""

import json
import random
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LATENCY = 0.5  # of a request in a long loop, in seconds
SCRIPTS = {
    "plain": ["text"],
    "tools": ["tool", "tool", "text"],
    "subagent": ["spawn", "text"],
    "child": ["tool", "text"],
    "fails": ["tool", "error"],
    "hangs": ["tool", "hang"],
    "twin": ["spawn twin", "text"],
    "task": ["task", "text"],
    "submits": ["tool", "submit"],
    "background": ["spawn background", "text"],
    "slow": ["slow tool", "slow tool", "text"],
    "loop": ["slow tool"] * 60 + ["text"],
}
CALLS = {
    "Bash": {"command": "echo hi"},
    "exec_command": {"cmd": "echo hi", "login": False},
    "bash": {"command": "echo hi", "description": "Greet"},
    "list_directory": {"dir_path": "."},
    "glob": {"pattern": "*.txt"},
    "count_words": {"text": "one two"},
    "think": {"thought": "Look first."},
    "todo": {"todos": [{"id": "1", "content": "Look.", "status": "pending"}]},
}


class ScriptedApi(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.log, self.played, self.lock = [], Counter(), threading.Lock()
        self.hanging, self.closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def plan(self, body, *, writes_cache):
        """The step to play, the tool call in it, and its entry in the log."""
        said = [
            item for item in body.get("messages") or body.get("contents") or body["input"] if item.get("role") == "user"
        ]
        prompt, script = re.findall(r"\[\[(\d+):(\w+)\]\]", json.dumps(said))[-1]
        with self.lock:
            step = SCRIPTS[script][min(self.played[prompt, script], len(SCRIPTS[script]) - 1)]
            self.played[prompt, script] += 1
            if step == "error":
                return step, None, None
            draw = random.Random(len(self.log)).randrange
            cache = {"read": draw(3000, 9000), "write": draw(400, 900) * writes_cache}
            bill = {"input": draw(1000, 2000), "output": draw(200, 400), "cache": cache}
            entry = {"id": len(self.log), "prompt": int(prompt), "model": body["model"], **bill}
            self.log.append(entry)
        call = None
        if step == "slow tool":
            time.sleep(LATENCY)
        if step.endswith("tool"):
            tools = [each for tool in body["tools"] for each in tool.get("functionDeclarations") or [tool]]
            names = {tool.get("function", tool).get("name") for tool in tools}
            call = next((name, CALLS[name]) for name in sorted(CALLS, key=lambda name: name == "bash") if name in names)
        elif step == "task":
            call = "task", {"description": f"[[{prompt}:child]]", "subagent_type": "general-purpose"}
        elif step == "submit":
            call = "bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}
        elif step.startswith("spawn"):
            in_background = step == "spawn background"
            task = {"description": "Look", "prompt": f"[[{prompt}:{'slow' if in_background else 'child'}]]"}
            task |= {"model": "sonnet" if step == "spawn twin" else "haiku", "run_in_background": in_background}
            call = "Agent", {**task, "subagent_type": "general-purpose"}
        return step, call, entry


def messages_events(entry, call):
    usage = {
        "input_tokens": entry["input"],
        "output_tokens": entry["output"],
        "cache_read_input_tokens": entry["cache"]["read"],
        "cache_creation_input_tokens": entry["cache"]["write"],
        "cache_creation": {"ephemeral_5m_input_tokens": entry["cache"]["write"], "ephemeral_1h_input_tokens": 0},
    }
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{entry['id']}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    message = {"id": f"msg_{entry['id']}", "type": "message", "role": "assistant", "model": entry["model"]}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "usage": usage, "delta": {"stop_reason": "tool_use" if call else "end_turn"}},
        {"type": "message_stop"},
    ]


def whole_message(events, call):
    start, block, _, _, end, _ = events
    content = block["content_block"] | ({"input": call[1]} if call else {"text": "Done."})
    return start["message"] | {"content": [content], "usage": end["usage"]} | end["delta"]


def responses_events(entry, call):
    n, cache = entry["id"], entry["cache"]
    item = {"type": "message", "id": f"msg_{n}", "role": "assistant", "content": []}
    done = {**item, "content": [{"type": "output_text", "text": "Done.", "annotations": []}]}
    if call:
        item = {"type": "function_call", "id": f"fc_{n}", "call_id": f"call_{n}", "name": call[0], "arguments": ""}
        done = {**item, "arguments": json.dumps(call[1]), "status": "completed"}
    prompt = entry["input"] + cache["read"] + cache["write"]
    usage = {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": cache["read"], "cache_write_tokens": cache["write"]},
        "output_tokens": entry["output"],
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt + entry["output"],
    }
    response = {"id": f"resp_{n}", "object": "response", "created_at": 1, "model": entry["model"]}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": done},
        {
            "type": "response.completed",
            "response": {**response, "status": "completed", "output": [done], "usage": usage},
        },
    ]


def chat_events(entry, call):
    prompt = entry["input"] + entry["cache"]["read"]
    usage = {"prompt_tokens": prompt, "completion_tokens": entry["output"], "total_tokens": prompt + entry["output"]}
    usage["prompt_tokens_details"] = {"cached_tokens": entry["cache"]["read"]}
    delta = {"role": "assistant", "content": "Done."}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        delta = {"tool_calls": [{"index": 0, "id": f"call_{entry['id']}", "type": "function", "function": function}]}
    chunk = {"id": f"chat_{entry['id']}", "object": "chat.completion.chunk", "created": 1, "model": entry["model"]}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
    return [{**chunk, "choices": [{"index": 0, "delta": delta}]}, {**chunk, "choices": [end], "usage": usage}]


def gemini_events(entry, call):
    prompt, thoughts = entry["input"] + entry["cache"]["read"], 50
    usage = {"promptTokenCount": prompt, "cachedContentTokenCount": entry["cache"]["read"]}
    usage |= {"candidatesTokenCount": entry["output"] - thoughts, "thoughtsTokenCount": thoughts}
    usage["totalTokenCount"] = prompt + entry["output"]
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Done."}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": usage, "modelVersion": entry["model"]}]


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


APIS = {"/v1/messages": messages_events, "/v1/responses": responses_events, "/v1/chat/completions": chat_events}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        render = APIS.get(self.path.split("?")[0])
        if gemini := re.search(r"/models/(.*):streamGenerateContent", self.path):
            render, body = gemini_events, {**body, "model": gemini[1], "stream": True}
        if render is None:
            return self.reply(404, "application/json", "{}")
        step, call, entry = self.server.plan(body, writes_cache=render in (messages_events, responses_events))
        if step == "error":
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": "Scripted failure."}}
            return self.reply(400, "application/json", json.dumps(error))
        events = render(entry, call)
        if not body.get("stream"):
            return self.reply(
                200, "application/json", json.dumps(events[-1].get("response") or whole_message(events, call))
            )
        events = events[:3] if step == "hang" else events
        self.reply(200, "text/event-stream", "".join(map(server_sent, events)))
        if step == "hang":
            self.server.hanging.set()
            self.server.closing.wait()
        return None
