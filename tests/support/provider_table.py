"""The expected span of a call through each real client. A cost is tokens times list price per million tokens."""

import asyncio
import contextlib
import importlib
import json
from dataclasses import dataclass, field

import pytest

from support.agents import build_agent
from support.providers import ProviderServer, ResponseSpec

CLIENTS = {  # module, class name, name of the URL argument, default options
    "openai": ("langchain_openai", "ChatOpenAI", "base_url", {"stream_usage": True}),
    "responses": ("langchain_openai", "ChatOpenAI", "base_url", {"use_responses_api": True}),
    "azure": ("langchain_openai", "AzureChatOpenAI", "azure_endpoint", {"api_version": "2024-10-21"}),
    "anthropic": ("langchain_anthropic", "ChatAnthropic", "base_url", {}),
    "gemini": ("langchain_google_genai", "ChatGoogleGenerativeAI", "base_url", {}),
    "converse": ("langchain_aws", "ChatBedrockConverse", "base_url", {"region_name": "us-east-1"}),
    "bedrock": ("langchain_aws", "ChatBedrock", "endpoint_url", {"region": "us-east-1"}),
    "anthropic-bedrock": ("langchain_aws", "ChatAnthropicBedrock", "base_url", {"region_name": "us-east-1"}),
    "anthropic-mantle": ("langchain_aws", "ChatAnthropicMantle", "base_url", {"region_name": "us-east-1"}),
    "openai-mantle": (
        "langchain_aws",
        "ChatOpenAIMantle",
        "base_url",
        {"region_name": "us-east-1", "stream_usage": True},
    ),
    "openrouter": ("langchain_openrouter", "ChatOpenRouter", "base_url", {}),
    "litellm": ("langchain_litellm", "ChatLiteLLM", "api_base", {}),
    "deepseek": ("langchain_deepseek", "ChatDeepSeek", "api_base", {"stream_usage": True}),
    "groq": ("langchain_groq", "ChatGroq", "base_url", {}),
    "mistral": ("langchain_mistralai", "ChatMistralAI", "base_url", {}),
    "ollama": ("langchain_ollama", "ChatOllama", "base_url", {}),
}
DEV_CLIENTS = (
    "openai",
    "responses",
    "azure",
    "anthropic",
    "gemini",
)  # the others are installed in a separate environment
CLIENTS_WITHOUT_API_KEY = ("converse", "bedrock", "anthropic-bedrock", "anthropic-mantle", "ollama")
OFFLINE_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    **{
        f"LITELLM_LOCAL_{data}": "True"
        for data in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    },
    "HF_HUB_OFFLINE": "1",
}


def build_client(kind, url, model, **options):
    module, name, url_argument, default_options = CLIENTS[kind]
    credentials = {} if kind in CLIENTS_WITHOUT_API_KEY else {"api_key": "test"}
    client_class = getattr(importlib.import_module(module), name)
    return client_class(model=model, **{url_argument: url}, **credentials, **default_options | options)


@dataclass
class Case:
    client: str
    model: str
    cost: float | None  # in millionths of a dollar
    spec: ResponseSpec = field(default_factory=ResponseSpec)
    options: dict = field(default_factory=dict)
    expected: dict = field(default_factory=dict)  # attributes of the call's span; None for one that must be absent
    parts: list | None = None
    streamed: dict | None = field(default_factory=dict)  # overrides for the streamed run; None skips that run
    question: str | list = "Hi"


def build_text_part(content="Sunny today.", kind="text"):
    return {"type": kind, "content": content}


def build_tool_parts(name, call_id, arguments, result, kind="result"):
    return [
        {
            "type": "server_tool_call",
            "id": call_id,
            "name": name,
            "server_tool_call": {"type": name, "arguments": arguments},
        },
        {
            "type": "server_tool_call_response",
            "id": call_id,
            "server_tool_call_response": {"type": kind, "content": result},
        },
    ]


def expect_finish(reason):
    return {"gen_ai.response.finish_reasons": [reason]}


def expect_request(**settings):
    return {f"gen_ai.request.{name}": value for name, value in settings.items()}


PROVIDER = "gen_ai.provider.name"
RESPONSE_MODEL = "gen_ai.response.model"
CONTEXT = "lanetrace.context.used"
INPUT = "gen_ai.usage.input_tokens"
OUTPUT = "gen_ai.usage.output_tokens"
CACHE_READ = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE = "gen_ai.usage.cache_write.input_tokens"
REASONING = "gen_ai.usage.reasoning.output_tokens"
API_TYPE = "openai.api.type"
FINGERPRINT = "openai.response.system_fingerprint"
REQUEST_TIER = "openai.request.service_tier"
RESPONSE_TIER = "openai.response.service_tier"
REASONING_LEVEL = "gen_ai.request.reasoning.level"
GUARDRAIL = {"guardrailIdentifier": "g1", "guardrailVersion": "1"}
REPORTED = {"lanetrace.cost_source": "reported"}
REFUSED = expect_finish("content_filter")
REASONING_PARTS = [build_text_part("Hmm.", "reasoning"), build_text_part()]

GPT_4O = 400 * 2.5 + 800 * 1.25 + 90 * 10
GPT_4O_MINI = 400 * 0.15 + 800 * 0.075 + 90 * 0.6
SONNET = 250 * 3 + 800 * 0.3 + 100 * 3.75 + 50 * 6 + 90 * 15
SONNET_5M = 250 * 3 + 800 * 0.3 + 150 * 3.75 + 90 * 15  # if the client does not report the TTL of cache writes
OPUS = SONNET * 5 / 3
OPUS_5M = SONNET_5M * 5 / 3
GEMINI = 400 * 3 + 800 * 0.15 + 90 * 15
DEEPSEEK = 400 * 0.14 + 800 * 0.0028 + 90 * 0.28
GROQ = 1200 * 0.59 + 90 * 0.79
STREAMED_SONNET = {"cost": SONNET_5M}

CLAUDE = "claude-sonnet-4-5"
BEDROCK_CLAUDE = "anthropic.claude-sonnet-4-5-20250929-v1:0"
DATED_CLAUDE = ResponseSpec(model="claude-sonnet-4-5-20250929")
DATED_GPT = ResponseSpec(model="gpt-4o-2024-08-06")
ON_BEDROCK = {PROVIDER: "aws.bedrock"}
PAGE = {"type": "web_search_result", "url": "https://example.com", "title": "Rain"}
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "rain"}}
SEARCH_RESULT = {
    "type": "web_search_tool_result",
    "tool_use_id": "s1",
    "content": [{**PAGE, "encrypted_content": "x" * 900}],
}
SEARCH_ERROR = {**SEARCH_RESULT, "content": {"type": "web_search_tool_result_error", "error_code": "unavailable"}}
OPENAI_SEARCH = {
    "type": "web_search_call",
    "id": "w1",
    "status": "completed",
    "action": {"type": "search", "query": "rain"},
}
OPENED_PAGE = {**OPENAI_SEARCH, "id": "w2", "action": {"type": "open_page", "url": "https://example.com"}}
UNCACHED = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
MESSAGE_ITERATION = {"type": "message", "input_tokens": 1200, "output_tokens": 90, **UNCACHED}
COMPACTION_ITERATION = {"type": "compaction", "input_tokens": 199_500, "output_tokens": 3000, **UNCACHED}
ADVISOR_ITERATION = {
    "type": "advisor_message",
    "model": "claude-opus-5",
    "input_tokens": 1000,
    "output_tokens": 200,
    **UNCACHED,
}
FAST = {"model_kwargs": {"speed": "fast"}, "betas": ["fast-mode-2026-02-01"]}
BLOB = {"type": "blob", "content": ""}
NO_DETAILS = {"prompt_tokens_details": None, "completion_tokens_details": None}

# fmt: off
CASES = {
    "openai": Case("openai", "gpt-4o", GPT_4O, DATED_GPT,
        {"temperature": 0.5, "max_tokens": 99, "stop": ["END"], "seed": 7, "top_p": 0.9, "reasoning_effort": "low"},
        {PROVIDER: "openai", RESPONSE_MODEL: "gpt-4o-2024-08-06", CACHE_READ: 800, REASONING: 40, CONTEXT: 0.0093,
         REASONING_LEVEL: "low", API_TYPE: "chat_completions", FINGERPRINT: "fp",
         REQUEST_TIER: None, RESPONSE_TIER: None,
         **expect_request(temperature=0.5, max_tokens=99, stop_sequences=["END"], seed=7, top_p=0.9)}),
    "openai, priority": Case("openai", "gpt-4o", 400 * 4.25 + 800 * 2.125 + 90 * 17,
        options={"service_tier": "priority"}, expected={CACHE_READ: 800, REASONING: 40}),
    "openai, priority requested but not granted": Case("openai", "gpt-4o", GPT_4O,
        ResponseSpec(body={"service_tier": "default"}), {"service_tier": "priority"},
        {REQUEST_TIER: "priority", RESPONSE_TIER: "default"}),
    "openai, automatic tier": Case("openai", "gpt-4o", GPT_4O, ResponseSpec(body={"service_tier": "default"}),
        {"service_tier": "auto"}, {REQUEST_TIER: None, RESPONSE_TIER: "default"}),
    "openai, a tier with no listed price": Case("openai", "gpt-4o", None, ResponseSpec(body={"service_tier": "scale"})),
    "openai, truncated": Case("openai", "gpt-4o", GPT_4O, ResponseSpec(reason="length"),
        expected=expect_finish("length")),
    "openai, refusal": Case("openai", "gpt-4o", GPT_4O, ResponseSpec(words=[], message={"refusal": "No."}),
        expected=REFUSED, parts=[build_text_part("No.")], streamed=None),  # the client drops a streamed refusal
    "openai, three choices": Case("openai", "gpt-4o", GPT_4O, DATED_GPT, {"n": 3},
        {"gen_ai.request.choice.count": 3, "gen_ai.response.finish_reasons": ["stop"] * 3,
         RESPONSE_MODEL: "gpt-4o-2024-08-06", "gen_ai.response.id": "chatcmpl-1"}, streamed=None),
    "openai, modalities": Case("openai", "gpt-4o", 1200 * 2.5 + 90 * 10,
        ResponseSpec(usage={"prompt_tokens_details": {"text_tokens": 900, "image_tokens": 300}}),
        expected={"gen_ai.usage.text.input_tokens": 900, "gen_ai.usage.image.input_tokens": 300}, streamed=None),
    "openai, speech not in the counts": Case("openai", "gpt-audio", None,
        ResponseSpec(words=[], message={"audio": {"id": "a1", "data": "AAAA", "transcript": "Sunny.",
        "expires_at": 1}}),
        {"model_kwargs": {"modalities": ["text", "audio"]}}, {"gen_ai.output.type": "speech"},
        [{**BLOB, "modality": "audio", "size_bytes": 3}, build_text_part("Sunny.")], streamed=None),
    "responses": Case("responses", "gpt-4o", GPT_4O, DATED_GPT, {"reasoning": {"effort": "high"}},
        {CACHE_READ: 800, REASONING: 40, "gen_ai.response.id": "resp_1", REASONING_LEVEL: "high"}),
    "responses, stored prompt and previous response": Case("responses", "gpt-4o", GPT_4O,
        options={"model_kwargs": {"prompt": {"id": "pmpt_1", "version": "2"}, "previous_response_id": "resp_0",
                                  "text": {"format": {"type": "text"}}}},
        expected={"gen_ai.prompt.name": "pmpt_1", "gen_ai.prompt.version": "2", API_TYPE: "responses",
                  "gen_ai.request.previous_response.id": "resp_0", "gen_ai.output.type": "text"}),
    "responses, truncated": Case("responses", "gpt-4o", GPT_4O,
        ResponseSpec(body={"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}),
        expected=expect_finish("length")),
    "responses, refusal": Case("responses", "gpt-4o", GPT_4O,
        ResponseSpec(message={"type": "refusal", "refusal": "No."}),
        expected=REFUSED, parts=[build_text_part("No.")]),
    **{f"responses, web search, {version}": Case("responses", "gpt-4o", GPT_4O + 10_000,
        ResponseSpec(blocks=[OPENAI_SEARCH, OPENED_PAGE]), {"output_version": version}, {CONTEXT: None},
        [*build_tool_parts("web_search", "w1", OPENAI_SEARCH["action"], None),
         *build_tool_parts("web_search", "w2", OPENED_PAGE["action"], None), build_text_part()])
       for version in ("v0", "responses/v1", "v1")},
    "responses, file search": Case("responses", "gpt-4o", GPT_4O + 2500,
        ResponseSpec(blocks=[{"type": "file_search_call", "id": "f1", "status": "completed", "queries": ["rain"]}]),
        parts=[*build_tool_parts("file_search", "f1", {"queries": ["rain"]}, None), build_text_part()]),
    "responses, a failed MCP call": Case("responses", "gpt-4o", GPT_4O,
        ResponseSpec(blocks=[{"type": "mcp_call", "id": "m1",
        "name": "ask", "server_label": "wiki", "arguments": '{"q": 1}', "error": "down"}]),
        parts=[*build_tool_parts("ask", "m1", {"q": 1}, "down", "error"), build_text_part()]),
    "responses, compaction": Case("responses", "gpt-4o", GPT_4O,
        ResponseSpec(blocks=[{"type": "compaction", "id": "c1", "encrypted_content": "x"}]),
        expected={"gen_ai.conversation.compacted": True},
        parts=[{"type": "compaction", "id": "c1"}, build_text_part()]),

    "gateway, prefix": Case("openai", "openai/gpt-4o-mini", GPT_4O_MINI),
    "gateway, alias": Case("openai", "smart", GPT_4O, DATED_GPT),
    "gateway, Claude": Case("openai", f"anthropic/{CLAUDE}", 400 * 3 + 800 * 0.3 + 90 * 15),
    "gateway, Claude's cache writes": Case("openai", CLAUDE, SONNET_5M,
        ResponseSpec(usage={"cache_creation_input_tokens": 150}), expected={CACHE_WRITE: 150}, streamed=None),
    "gateway, Claude on Bedrock": Case("openai", f"bedrock/us.{BEDROCK_CLAUDE}", (400 * 3 + 800 * 0.3 + 90 * 15) * 1.1,
        DATED_CLAUDE),
    "gateway, Gemini, whose thinking is only in the total": Case("openai", "gemini-4-neon", 1200 * 3 + 90 * 15,
        ResponseSpec(usage={"completion_tokens": 50, **NO_DETAILS}), expected={REASONING: 40}),
    "gateway, DeepSeek": Case("openai", "deepseek-chat", DEEPSEEK,
        ResponseSpec(usage={"prompt_cache_hit_tokens": 800, **NO_DETAILS}), expected={CACHE_READ: 800}, streamed=None),
    "gateway, Groq": Case("openai", "groq/llama-3.3-70b-versatile", GROQ),
    "gateway, a cost in the usage": Case("openai", "openai/gpt-4o", 123, ResponseSpec(usage={"cost": 0.000123}),
        expected=REPORTED, streamed={"cost": GPT_4O, "expected": {}}),
    "gateway, a cost in a header": Case("openai", "smart", 123,
        ResponseSpec(headers={"x-litellm-response-cost": "0.000123"}),
        {"include_response_headers": True}, REPORTED),
    "gateway, another model responds": Case("openai", "gpt-4o", None, ResponseSpec(model="Qwen/Qwen3-32B")),
    "gateway, cumulative usage and repeated metadata": Case("openai", "gpt-4o", GPT_4O,
        ResponseSpec(cumulative_usage=True),
        expected={CACHE_READ: 800, RESPONSE_MODEL: "gpt-4o", FINGERPRINT: "fp"}),
    **{f"self-hosted, {model}": Case("openai", model, None, expected={CONTEXT: None}) for model in (
        "openai/gpt-oss-120b", "gpt-oss-20b", "deepseek-r1", "deepseek-ai/DeepSeek-V4-Flash", "mistral-7b",
        "mistralai/Mistral-Small-24B-Instruct-2501", "google/gemma-3-27b-it", "hosted_vllm/deepseek-chat")},
    "self-hosted under a paid model's name": Case("openai", "gpt-4o", None,
        ResponseSpec(body={"system_fingerprint": "fp_ollama"}), expected={CONTEXT: None}),

    "azure, deployment": Case("azure", None, GPT_4O, DATED_GPT, {"azure_deployment": "prod"},
        {PROVIDER: "azure.ai.openai", "gen_ai.request.model": "prod"}),
    "azure, priority has no list price": Case("azure", "gpt-4.1", None, options={"service_tier": "priority"},
        expected={REQUEST_TIER: "priority", RESPONSE_TIER: "priority", API_TYPE: "chat_completions"}),
    "gateway, priority on Azure has no list price": Case("openai", "azure/gpt-4.1", None,
        options={"service_tier": "priority"}),
    "azure, model_version": Case("azure", "gpt-4o", GPT_4O, DATED_GPT,
        {"azure_deployment": "prod", "model_version": "2024-08-06"}, {RESPONSE_MODEL: "gpt-4o-2024-08-06"}),

    "anthropic": Case("anthropic", CLAUDE, SONNET, DATED_CLAUDE, {"top_k": 5, "stop": ["END"], "max_tokens": 99},
        {PROVIDER: "anthropic", CACHE_READ: 800, CACHE_WRITE: 150, CONTEXT: 0.006, API_TYPE: None,
         **expect_request(top_k=5, stop_sequences=["END"], max_tokens=99)}, streamed=STREAMED_SONNET),
    "anthropic, fast": Case("anthropic", "claude-opus-5", OPUS * 2, ResponseSpec(usage={"speed": "fast"}),
        FAST, streamed={"cost": OPUS_5M * 2}),
    "anthropic, fast requested but not granted": Case("anthropic", "claude-opus-5", OPUS,
        ResponseSpec(usage={"speed": "standard"}), FAST,
        streamed=None),
    "anthropic, a region with no listed price": Case("anthropic", "claude-opus-5", None,
        ResponseSpec(usage={"inference_geo": "us"}), {"inference_geo": "us"}),
    "anthropic, compaction": Case("anthropic", CLAUDE, SONNET + 199_500 * 3 + 3000 * 15,
        ResponseSpec(blocks=[{"type": "compaction", "content": "So far"}],
        usage={"iterations": [COMPACTION_ITERATION, MESSAGE_ITERATION]}),
        {"betas": ["compact-2026-01-12"]},
        {INPUT: 200_700, OUTPUT: 3090, CONTEXT: 0.006, "gen_ai.conversation.compacted": True},
        [build_text_part("So far", "compaction"), build_text_part()], streamed={"cost": None, "expected": {}}),
    "anthropic, advisor": Case("anthropic", CLAUDE, SONNET + 1000 * 5 + 200 * 25,
        ResponseSpec(usage={"iterations": [MESSAGE_ITERATION, ADVISOR_ITERATION]}),
        {"betas": ["advisor-tool-2026-03-01"]},
        {INPUT: 2200, OUTPUT: 290}, streamed=None),
    "anthropic, web search": Case("anthropic", CLAUDE, SONNET + 10_000,
        ResponseSpec(blocks=[SEARCH, SEARCH_RESULT],
        usage={"server_tool_use": {"web_search_requests": 1, "web_fetch_requests": 0}}),
        parts=[*build_tool_parts("web_search", "s1", {"query": "rain"}, [{**PAGE, "page_age": None}]),
        build_text_part()],
        streamed={"cost": SONNET_5M + 10_000}),
    "anthropic, a failed search is free": Case("anthropic", CLAUDE, SONNET, ResponseSpec(blocks=[SEARCH, SEARCH_ERROR]),
        parts=[*build_tool_parts("web_search", "s1", {"query": "rain"}, SEARCH_ERROR["content"], "error"),
        build_text_part()],
        streamed=STREAMED_SONNET),
    "anthropic, refusal": Case("anthropic", CLAUDE, SONNET,
        ResponseSpec(reason="refusal", words=[], body={"stop_details": {"type": "refusal", "explanation": "No."}}),
        expected=REFUSED, parts=[build_text_part("No.")], streamed=STREAMED_SONNET),
    "anthropic, context window exceeded": Case("anthropic", CLAUDE, SONNET,
        ResponseSpec(reason="model_context_window_exceeded"),
        expected=expect_finish("length"), streamed=STREAMED_SONNET),
    "anthropic, stopped for compaction": Case("anthropic", CLAUDE, SONNET, ResponseSpec(reason="compaction"),
        {"betas": ["compact-2026-01-12"]}, expect_finish("compaction"), streamed=STREAMED_SONNET),

    "gemini": Case("gemini", "gemini-4-neon", GEMINI, ResponseSpec(blocks=[{"text": "Hmm.", "thought": True}]),
        {"seed": 7, "response_mime_type": "application/json", "thinking_level": "low"},
        {PROVIDER: "gcp.gemini", CACHE_READ: 800, REASONING: 40, "gen_ai.output.type": "json", **expect_request(seed=7),
         REASONING_LEVEL: "low"}, REASONING_PARTS),
    "gemini, thinking_config": Case("gemini", "gemini-4-neon", GEMINI,
        options={"thinking_config": {"thinking_level": "high"}}, expected={REASONING_LEVEL: "high"}),
    "gemini, on Vertex": Case("gemini", "gemini-4-neon", GEMINI, options={"vertexai": True},
        expected={PROVIDER: "gcp.vertex_ai"}),
    **{f"gemini, {kind} input, not in the counts": Case("gemini", "gemini-3-flash-preview", None,
           question=[{"type": kind, "base64": "AAAA", "mime_type": mime_type}])
       for kind, mime_type in {"audio": "audio/wav", "video": "video/mp4", "file": "audio/mpeg"}.items()},
    "gemini, audio input at the price of text": Case("gemini", "gemini-4-neon", GEMINI,
        question=[{"type": "audio", "base64": "AAAA", "mime_type": "audio/wav"}]),
    "gemini, an image as input": Case("gemini", "gemini-3-flash-preview", 400 * 0.5 + 800 * 0.05 + 90 * 3,
        question=[{"type": "image", "base64": "AAAA", "mime_type": "image/png"}]),
    "gemini, flex": Case("gemini", "gemini-4-neon", GEMINI / 2, options={"service_tier": "flex"}),
    "gemini, priority": Case("gemini", "gemini-4-neon", GEMINI * 1.8, options={"service_tier": "priority"}),
    "gemini, search": Case("gemini", "gemini-4-neon", GEMINI + 2 * 14_000,
        ResponseSpec(message={"groundingMetadata": {"webSearchQueries": ["rain", "sun"]}}),
        parts=[*build_tool_parts("google_search", None, {"queries": ["rain", "sun"]}, []), build_text_part()]),
    "gemini, an image not in the counts": Case("gemini", "gemini-3-pro-image-preview", None,
        ResponseSpec(blocks=[{"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]),
        parts=[{**BLOB, "modality": "image", "size_bytes": 3, "mime_type": "image/png"}, build_text_part()]),
    **{f"gemini, {word}": Case("gemini", "gemini-4-neon", GEMINI, ResponseSpec(reason=word),
        expected=expect_finish(reason))
       for word, reason in {"SAFETY": "content_filter", "RECITATION": "content_filter", "MAX_TOKENS": "length",
                            "MODEL_ARMOR": "content_filter", "UNEXPECTED_TOOL_CALL": "error"}.items()},
    "gemini, a blocked prompt": Case("gemini", "gemini-4-neon", None,
        ResponseSpec(body={"candidates": [], "promptFeedback": {"blockReason": "JAILBREAK"}}),
        expected={**REFUSED, INPUT: None, OUTPUT: None}, parts=[], streamed={"cost": GEMINI, "expected": REFUSED}),

    "converse, regional": Case("converse", f"us.{BEDROCK_CLAUDE}", SONNET_5M * 1.1,
        ResponseSpec(blocks=[{"text": "Hmm."}]),
        {"top_p": 0.9}, {**ON_BEDROCK, CACHE_READ: 800, CACHE_WRITE: 150, **expect_request(top_p=0.9)},
        REASONING_PARTS),
    "converse, global with base_model": Case("converse", f"global.{BEDROCK_CLAUDE}", SONNET_5M,
        options={"base_model": BEDROCK_CLAUDE}),
    "converse, an ARN": Case("converse", f"arn:aws:bedrock:us-east-1:1:inference-profile/global.{BEDROCK_CLAUDE}",
        SONNET_5M, options={"provider": "anthropic"}),
    "converse, guardrail": Case("converse", f"global.{BEDROCK_CLAUDE}", SONNET_5M,
        ResponseSpec(reason="guardrail_intervened"), {"guardrails": GUARDRAIL},
        {**REFUSED, "aws.bedrock.guardrail.id": "g1"}),
    "converse, additional fields": Case("converse", f"global.{BEDROCK_CLAUDE}", SONNET_5M,
        options={"additional_model_request_fields": {"top_k": 5}}, expected=expect_request(top_k=5)),
    "converse, a tier with no listed price": Case("converse", f"global.{BEDROCK_CLAUDE}", None,
        ResponseSpec(body={"serviceTier": {"type": "flex"}}), {"service_tier": "flex"}),
    "bedrock": Case("bedrock", f"us.{BEDROCK_CLAUDE}", SONNET_5M * 1.1,
        ResponseSpec(model="claude-sonnet-4-5-20250929", headers={
            f"x-amzn-bedrock-{name}-token-count": n
            for name, n in (("input", 250), ("output", 90), ("cache-read-input", 800), ("cache-write-input", 150))}),
        options={"guardrails": GUARDRAIL}, expected={**ON_BEDROCK, "aws.bedrock.guardrail.id": "g1"}, streamed=None),
    "anthropic-bedrock, regional": Case("anthropic-bedrock", f"us.{BEDROCK_CLAUDE}", SONNET * 1.1, DATED_CLAUDE,
        expected={**ON_BEDROCK, "server.address": None, "server.port": None}, streamed={"cost": SONNET_5M * 1.1}),
    "anthropic-bedrock, global": Case("anthropic-bedrock", f"global.{BEDROCK_CLAUDE}", SONNET, DATED_CLAUDE,
        expected={"server.address": None, "server.port": None}, streamed=STREAMED_SONNET),
    "anthropic-mantle": Case("anthropic-mantle", "anthropic.claude-opus-4-7", OPUS * 1.1,
        ResponseSpec(model="claude-opus-4-7"), expected=ON_BEDROCK, streamed={"cost": OPUS_5M * 1.1}),
    "openai-mantle": Case("openai-mantle", "openai.gpt-5.4", 400 * 2.75 + 800 * 0.275 + 90 * 16.5,
        expected=ON_BEDROCK),

    "openrouter": Case("openrouter", "openai/gpt-4o", 123,
        ResponseSpec(message={"reasoning": "Hmm."}, usage={"cost": 0.000123}), {"seed": 7},
        {PROVIDER: "openrouter", **REPORTED, **expect_request(seed=7)}, REASONING_PARTS),
    "openrouter, no reported cost": Case("openrouter", "openai/gpt-4o", GPT_4O),
    "openrouter, free": Case("openrouter", "openai/gpt-4o", 0, ResponseSpec(usage={"cost": 0}), expected=REPORTED),
    **{f"openrouter, {name}": Case("openrouter", "openai/gpt-4o", total,
        ResponseSpec(usage={"cost": fee, "cost_details": {
        "upstream_inference_cost": 0.002, "upstream_inference_prompt_cost": 0.001,
        "upstream_inference_completions_cost": 0.001}}), expected=REPORTED)
       for name, fee, total in (("OpenRouter's key", 0.002, 2000), ("the user's key", 0.0001, 2100))},
    "litellm": Case("litellm", "openai/gpt-4o-mini", GPT_4O_MINI,
        expected={PROVIDER: "litellm", CACHE_READ: 800, **REPORTED}),
    "litellm, a proxy's cost": Case("litellm", "litellm_proxy/smart", 123,
        ResponseSpec(headers={"x-litellm-response-cost": "0.000123"}), expected=REPORTED, streamed=None),
    "litellm, self-hosted": Case("litellm", "hosted_vllm/openai/gpt-oss-120b", None),
    "deepseek": Case("deepseek", "deepseek-chat", DEEPSEEK, ResponseSpec(message={"reasoning_content": "Hmm."}),
        expected={PROVIDER: "deepseek", CACHE_READ: 800}, parts=REASONING_PARTS),
    "deepseek, overloaded": Case("deepseek", "deepseek-chat", DEEPSEEK,
        ResponseSpec(reason="insufficient_system_resource"),
        expected=expect_finish("error")),
    "deepseek, self-hosted": Case("deepseek", "deepseek-r1", None),
    "groq": Case("groq", "llama-3.3-70b-versatile", GROQ, ResponseSpec(message={"reasoning": "Hmm."}),
        {"service_tier": "flex"}, {PROVIDER: "groq"}, REASONING_PARTS),
    "groq, server tools": Case("groq", "llama-3.3-70b-versatile", GROQ,
        ResponseSpec(message={"executed_tools": [{"index": 0, "type": "search", "arguments": '{"q": 1}',
        "output": "Rain"}]}),
        parts=[*build_tool_parts("web_search", None, {"q": 1}, "Rain"), build_text_part()], streamed=None),
    "mistral": Case("mistral", "mistral-large-2512", 400 * 0.5 + 800 * 0.05 + 90 * 1.5,
        ResponseSpec(reason="model_length"),
        {"random_seed": 7}, {PROVIDER: "mistral", **expect_finish("length"), **expect_request(seed=7)},
        streamed={"cost": 1200 * 0.5 + 90 * 1.5, "spec": ResponseSpec(reason="model_length", usage=NO_DETAILS)}),
    "mistral, with the cache on": Case("mistral", "mistral-large-2512", 400 * 0.5 + 800 * 0.05 + 90 * 1.5,
        options={"model_kwargs": {"prompt_cache_key": "chat-1"}},
        streamed={"cost": None}),  # the stream omits the count of cached tokens
    "mistral, reasoning": Case("mistral", "mistral-large-2512", 1200 * 0.5 + 90 * 1.5,
        ResponseSpec(usage=NO_DETAILS, message={"content": [
            {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]},
            {"type": "text", "text": "Sunny today."}]}),
        parts=REASONING_PARTS, streamed=None),
    "ollama": Case("ollama", "deepseek-r1", None, ResponseSpec(message={"thinking": "Hmm."}),
        {"reasoning": True, "num_ctx": 2400, "num_predict": 99, "top_p": 0.9, "format": "json"},
        {PROVIDER: "ollama", CONTEXT: 0.5, "gen_ai.output.type": "json",
        **expect_request(max_tokens=99, top_p=0.9, stream=True)},
        REASONING_PARTS),
    "ollama, reasoning level": Case("ollama", "gpt-oss", None, options={"reasoning": "low"},
        expected={REASONING_LEVEL: "low", **expect_request(stream=True)}),
}
# fmt: on


def get_test_parameters(dev_clients):
    return [
        pytest.param(Case(**vars(case) | (case.streamed if streamed else {})), streamed, id=f"{name}, {mode}")
        for name, case in CASES.items()
        for streamed, mode in ((False, "unary"), (True, "streamed"))
        if (case.client in DEV_CLIENTS) == dev_clients and not (streamed and case.streamed is None)
    ]


@contextlib.contextmanager
def run_provider_server(spec, monkeypatch):
    with ProviderServer(spec) as server:
        # ChatAnthropicBedrock takes its URL from the environment alone.
        for name, value in {**OFFLINE_ENVIRONMENT, "ANTHROPIC_BEDROCK_BASE_URL": server.url}.items():
            monkeypatch.setenv(name, value)
        yield server


def check_case(case, streamed, asynchronous, traced, monkeypatch):
    with run_provider_server(case.spec, monkeypatch) as server:
        agent = build_agent(model=build_client(case.client, server.url, case.model, **case.options))
        question = {"messages": [("user", case.question)]}
        mode = "messages" if streamed else "values"
        if asynchronous:
            asyncio.run(agent.ainvoke(question, stream_mode=mode))
        else:
            agent.invoke(question, stream_mode=mode)

    root = traced.roots[0].attributes
    chat = next(span.attributes for span in traced.spans if span.name.startswith("chat"))
    cost = None if case.cost is None else pytest.approx(case.cost / 1e6)
    expected = {
        INPUT: 1200,
        OUTPUT: 90,
        "lanetrace.cost_usd": cost,
        "lanetrace.cost_source": None if cost is None else "listed",
        "server.address": "127.0.0.1",
        "server.port": server.server_port,
        "lanetrace.offered_tools": ["weather", "broken"],
        **expect_request(stream=streamed or None),
        **expect_finish("stop"),
        **case.expected,
    }
    mismatches = {name: (chat.get(name), value) for name, value in expected.items() if chat.get(name) != value}
    assert not mismatches, mismatches
    assert root.get("lanetrace.total.cost_usd") == cost
    assert root.get("lanetrace.total.calls_without_cost") == (1 if cost is None else None)
    parts = [build_text_part()] if case.parts is None else case.parts
    reasons = expected["gen_ai.response.finish_reasons"]
    output = chat["gen_ai.output.messages"]
    expected_messages = [{"role": "assistant", "parts": parts, "finish_reason": reason} for reason in reasons]
    assert json.loads(output) == expected_messages, output
    if streamed and build_text_part() in parts:
        assert 0 < chat["gen_ai.response.time_to_first_chunk"] < chat["lanetrace.duration_ms"] / 1000
