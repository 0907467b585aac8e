"""What differs between providers, apart from the format of their messages."""

from typing import NamedTuple

from lanetrace_otel._masking import sanitize_name


class ProviderProfile(NamedTuple):
    name: str
    """The value of `gen_ai.provider.name`."""
    catalog_id: str | None = None
    """The provider's id in genai-prices, if `name` would match no provider there, or the wrong one."""
    is_metered: bool = True
    """False if the models run locally or under a subscription, so that tokens have no price."""
    is_model_developer: bool = False
    """Its name does not identify the seller: its client also calls other servers, and others host its models."""
    routes_by_prefix: bool = False
    """The client calls the provider that the prefix of the model name identifies."""
    standard_price_tiers: tuple[str, ...] = ()
    """Service tiers that cost the same as the default tier."""
    has_settings_in_repr: bool = False
    """The client is not serializable, so LangChain's callbacks receive only its `repr`."""
    unused_url_prefix: str | None = None
    """The client inherits a URL field, and does not call a URL that starts with this."""
    has_openai_attributes: bool = False
    """The conventions' `openai.*` attributes apply."""
    appends_model_version: bool = False
    """The client appends `model_version` to a response model name that already has a version."""
    drops_streamed_cache_reads: bool = False
    """The client omits the count of cached tokens from a streamed response."""


_UNMETERED_PROVIDERS = (
    *("ollama_chat", "llamacpp", "llamafile", "huggingface", "mlx", "vllm", "hosted_vllm", "lm_studio"),
    *("openai-codex", "chatgpt"),
)
_MODEL_DEVELOPERS = ("anthropic", "google", "meta", "moonshotai", "minimax", "zai", "arcee")
_MISTRAL = ProviderProfile("mistral", is_model_developer=True, drops_streamed_cache_reads=True)

# A key is LangChain's `ls_provider`, a gateway's prefix of a model name, or a provider id of genai-prices.
_PROFILES = {
    **{name: ProviderProfile(name, is_metered=False) for name in _UNMETERED_PROVIDERS},
    **{name: ProviderProfile(name, is_model_developer=True) for name in _MODEL_DEVELOPERS},
    "amazon_bedrock": ProviderProfile("aws.bedrock"),
    "anthropic-bedrock": ProviderProfile("aws.bedrock", unused_url_prefix=""),
    "anthropic-mantle": ProviderProfile(
        "aws.bedrock", has_settings_in_repr=True, unused_url_prefix="https://api.anthropic.com"
    ),
    "azure": ProviderProfile("azure.ai.openai", "azure", has_openai_attributes=True, appends_model_version=True),
    "azure_ai": ProviderProfile("azure_ai", "azure"),
    "deepseek": ProviderProfile("deepseek", is_model_developer=True, has_settings_in_repr=True),
    "fireworks_ai": ProviderProfile("fireworks_ai", "fireworks"),
    "google_genai": ProviderProfile("gcp.gemini"),
    "google_vertexai": ProviderProfile("gcp.vertex_ai"),
    "groq": ProviderProfile("groq", standard_price_tiers=("flex",)),
    "ibm": ProviderProfile("ibm.watsonx.ai"),
    "litellm": ProviderProfile("litellm", routes_by_prefix=True, has_settings_in_repr=True),
    "mistral": _MISTRAL,
    "mistralai": _MISTRAL,
    "ollama": ProviderProfile("ollama", is_metered=False, has_settings_in_repr=True),
    "openai": ProviderProfile("openai", is_model_developer=True, has_openai_attributes=True),
    "openai-mantle": ProviderProfile("aws.bedrock", has_settings_in_repr=True),
    "x_ai": ProviderProfile("x_ai", "x-ai"),
    "xai": ProviderProfile("x_ai", "x-ai"),
}
PROVIDERS_WITH_SETTINGS_IN_REPR = frozenset(key for key, profile in _PROFILES.items() if profile.has_settings_in_repr)


def get_profile(key: str) -> ProviderProfile:
    return _PROFILES.get(key) or ProviderProfile(sanitize_name(key))
