"""A loopback server that implements the providers' wire formats. By default, every response has the same usage."""

import base64
import json
import struct
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT = 1200
CACHE_READ = 800
CACHE_WRITE_5M = 100
CACHE_WRITE_1H = 50
OUTPUT = 90
REASONING = 40
CACHE_WRITE = CACHE_WRITE_5M + CACHE_WRITE_1H
WORDS = ["Sunny ", "today."]


@dataclass
class ResponseSpec:
    """Overrides of the default response. The dicts are in the wire format of the API that is called."""

    model: str | None = None  # the response model; defaults to the request model
    reason: str | None = None
    usage: dict = field(default_factory=dict)
    message: dict = field(default_factory=dict)
    body: dict = field(default_factory=dict)
    blocks: list = field(default_factory=list)  # before the text
    words: list = field(default_factory=lambda: WORDS)
    headers: dict = field(default_factory=dict)
    cumulative_usage: bool = False  # each chunk has the usage up to that chunk
    disconnect_after: int | None = None  # the number of events to send before closing the connection
    status: int = 200


def build_chat_completion(spec, request, streamed):
    base = {"id": "chatcmpl-1", "created": 1, "model": spec.model or request["model"], "system_fingerprint": "fp"}
    base |= {"service_tier": request.get("service_tier"), **spec.body}
    usage = {
        "prompt_tokens": INPUT,
        "completion_tokens": OUTPUT,
        "total_tokens": INPUT + OUTPUT,
        "prompt_tokens_details": {"cached_tokens": CACHE_READ},
        "completion_tokens_details": {"reasoning_tokens": REASONING},
        **spec.usage,
    }
    reason = spec.reason or "stop"
    if not streamed:
        message = {"role": "assistant", "content": "".join(spec.words), **spec.message}
        choices = [
            {"index": index, "message": message, "finish_reason": reason} for index in range(request.get("n") or 1)
        ]
        return {**base, "object": "chat.completion", "choices": choices, "usage": usage}
    base["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant", "content": "", **spec.message}, *({"content": word} for word in spec.words), {}]
    chunks = [{**base, "choices": [{"index": 0, "delta": d, "finish_reason": None if d else reason}]} for d in deltas]
    if spec.cumulative_usage:
        for count, chunk in enumerate(chunks):
            chunk["usage"] = {**usage, "completion_tokens": count, "total_tokens": INPUT + count}
            chunk["usage"]["completion_tokens_details"] = None
        chunks[-1]["choices"][0]["finish_reason"] = reason
        return [*chunks, {**chunks[-1], "usage": usage}]
    if "stream_options" in request:
        return [*chunks, {**base, "choices": [], "usage": usage}]
    if request["model"].startswith(("mistral", "llama")):  # Mistral and Groq always send the usage
        chunks[-1] |= {"usage": usage, "x_groq": {"usage": usage}}
    return chunks


def build_text_completion(spec, request, streamed):
    base = {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": request["model"]}
    usage = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
    if streamed:
        return [{**base, "choices": [{"index": 0, "text": word, "finish_reason": None}]} for word in spec.words]
    choice = {"index": 0, "text": "".join(spec.words), "finish_reason": spec.reason or "stop"}
    return {**base, "choices": [choice], "usage": usage}


def build_responses_api_response(spec, request, streamed):
    text = spec.message or {"type": "output_text", "text": "".join(spec.words), "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": spec.model or request["model"],
        "status": "completed",
        "output": [*spec.blocks, item],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": INPUT,
            "output_tokens": OUTPUT,
            "total_tokens": INPUT + OUTPUT,
            "input_tokens_details": {"cached_tokens": CACHE_READ},
            "output_tokens_details": {"reasoning_tokens": REASONING},
        },
        **spec.body,
    }
    if not streamed:
        return response
    position = {"item_id": "msg_1", "output_index": len(spec.blocks), "content_index": 0}
    deltas = [{"type": "response.output_text.delta", **position, "delta": word} for word in spec.words]
    return [
        {"type": "response.created", "response": {**response, "status": "in_progress", "output": [], "usage": None}},
        *({"type": "response.output_item.done", "output_index": i, "item": b} for i, b in enumerate(spec.blocks)),
        {"type": "response.output_item.added", "output_index": len(spec.blocks), "item": {**item, "content": []}},
        *([{**text, "type": "response.refusal.done", **position}] if "refusal" in text else deltas),
        {"type": f"response.{response['status']}", "response": response},
    ]


def build_anthropic_message(spec, request, streamed):
    usage = {  # Anthropic's input count excludes cached tokens
        "input_tokens": INPUT - CACHE_READ - CACHE_WRITE,
        "output_tokens": OUTPUT,
        "cache_read_input_tokens": CACHE_READ,
        "cache_creation_input_tokens": CACHE_WRITE,
        **spec.usage,
    }
    writes_by_ttl = {"ephemeral_5m_input_tokens": CACHE_WRITE_5M, "ephemeral_1h_input_tokens": CACHE_WRITE_1H}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": spec.model or request["model"]}
    message["usage"] = {**usage, "cache_creation": writes_by_ttl}
    stop_fields = {"stop_reason": spec.reason or "end_turn", **spec.body}
    if not streamed:
        text = [{"type": "text", "text": "".join(spec.words)}] if spec.words else []
        return {**message, "content": [*spec.blocks, *text], **stop_fields}
    events = [{"type": "message_start", "message": {**message, "content": []}}]
    for index, block in enumerate([*spec.blocks, *([{"type": "text", "text": ""}] if spec.words else [])]):
        deltas = [{"type": "text_delta", "text": word} for word in spec.words] if block["type"] == "text" else []
        if "input" in block:
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            block = {**block, "input": {}}
        if block["type"] == "compaction":
            deltas = [{"type": "compaction_delta", "content": block["content"]}]
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_delta", "delta": stop_fields, "usage": usage}, {"type": "message_stop"}]


def build_gemini_response(spec, request, streamed):
    usage = {
        "promptTokenCount": INPUT,
        "cachedContentTokenCount": CACHE_READ,
        "candidatesTokenCount": OUTPUT - REASONING,
        "thoughtsTokenCount": REASONING,
        "totalTokenCount": INPUT + OUTPUT,
    }

    def build_chunk(parts, **candidate):
        candidates = [{"content": {"role": "model", "parts": parts}, **candidate}]
        model = spec.model or request["model"]
        return {"candidates": candidates, "usageMetadata": usage, "modelVersion": model, **spec.body}

    stop_fields = {"finishReason": spec.reason or "STOP", **spec.message}
    if not streamed:
        return build_chunk([*spec.blocks, {"text": "".join(spec.words)}], **stop_fields)
    if "candidates" in spec.body:
        return [build_chunk([])]
    return [
        *(build_chunk([part]) for part in [*spec.blocks, *({"text": w} for w in spec.words)]),
        build_chunk([], **stop_fields),
    ]


def build_converse_response(spec, request, streamed):
    usage = {
        "inputTokens": INPUT - CACHE_READ - CACHE_WRITE,
        "outputTokens": OUTPUT,
        "totalTokens": INPUT + OUTPUT,
        "cacheReadInputTokens": CACHE_READ,
        "cacheWriteInputTokens": CACHE_WRITE,
    }
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}, **spec.body}
    stop_fields = {"stopReason": spec.reason or "end_turn"}
    if not streamed:
        reasoning_blocks = [{"reasoningContent": {"reasoningText": block}} for block in spec.blocks]
        content = [*reasoning_blocks, {"text": "".join(spec.words)}]
        return {"output": {"message": {"role": "assistant", "content": content}}, **stop_fields, **metadata}
    deltas = [*((0, {"reasoningContent": block}) for block in spec.blocks), *((1, {"text": w}) for w in spec.words)]
    return [
        _encode_aws_event("messageStart", {"role": "assistant"}),
        *(
            _encode_aws_event("contentBlockDelta", {"contentBlockIndex": index, "delta": delta})
            for index, delta in deltas
        ),
        _encode_aws_event("messageStop", stop_fields),
        _encode_aws_event("metadata", metadata),
    ]


def build_bedrock_invoke_response(spec, request, streamed):
    response = build_anthropic_message(spec, request, streamed)
    if not streamed:
        return response
    return [
        _encode_aws_event("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})
        for event in response
    ]


def _encode_aws_event(event_type, payload):
    """One frame of AWS's binary event stream."""
    fields = {":event-type": event_type, ":message-type": "event", ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def build_ollama_response(spec, request, streamed):
    def encode_line(text, **fields):
        content = {"response": text, "message": {"role": "assistant", "content": text, **fields.pop("message", {})}}
        return json.dumps({"model": request["model"], "done": False, **content, **fields}).encode() + b"\n"

    stop_fields = {"done": True, "done_reason": spec.reason or "stop", "prompt_eval_count": INPUT, "eval_count": OUTPUT}
    return [encode_line("", message=spec.message), *map(encode_line, spec.words), encode_line("", **stop_fields)]


_RESPONSE_BUILDERS = {  # by path suffix
    "/chat/completions": build_chat_completion,
    "/completions": build_text_completion,
    "/responses": build_responses_api_response,
    "/messages": build_anthropic_message,
    ":generateContent": build_gemini_response,
    ":streamGenerateContent": build_gemini_response,
    "/converse": build_converse_response,
    "/converse-stream": build_converse_response,
    "/invoke": build_bedrock_invoke_response,
    "/invoke-with-response-stream": build_bedrock_invoke_response,
    "/api/chat": build_ollama_response,
    "/api/generate": build_ollama_response,
}


def _encode_event(event):
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        spec = self.server.spec
        path = self.path.partition("?")[0]
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request.setdefault("model", path.rpartition("/")[2].partition(":")[0])  # Gemini names it in the path
        build_response = next(
            build_response for suffix, build_response in _RESPONSE_BUILDERS.items() if path.endswith(suffix)
        )
        streamed = request.get("stream") or "stream" in path
        response = build_response(spec, request, streamed) if spec.status == 200 else spec.body
        if isinstance(response, dict):
            content_type = "application/json"
            frames = [json.dumps(response).encode()]
        else:
            content_type = "text/event-stream"
            frames = list(map(_encode_event, response))
        self.send_response(spec.status)
        for name, value in {
            "Content-Type": content_type,
            "Content-Length": sum(map(len, frames)),
            **spec.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"".join(frames[: spec.disconnect_after]))

    def log_message(self, *args):
        pass


class ProviderServer(ThreadingHTTPServer):
    def __init__(self, spec=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.spec = spec or ResponseSpec()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
