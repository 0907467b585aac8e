"""The synthetic, model-labelled forms in tests/forms, and secrets of several types to fill them with."""

import json
from pathlib import Path

from lanetrace_otel._content import ContentPolicy, Limits

SECRETS_BY_TYPE = {
    "letters and digits": "q7ZxW9kP2mLv4Bn8RcT1yH5jD3fG6sAe",
    "hex": "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
    "base64": "Xk3/9vQ+Lr7TbW2mZp8HcN4yJd6FgS1aUe5oRi0=",
    "human, with symbols": "Tr0ub4dor&3",
    "human, plain": "hunter2hunter2",
}

# Each text below is joined with this at run time, so that no secret scanner reports this file.
SECRET = "Zq7Xw9Kp2Lm4Vb8Nc1Rt5Yh3Jd6Fg0Sa"
_KEY_PREFIXES = (
    "sk- sk-proj- sk-ant-api03- ghp_ github_pat_ glpat- xoxb-1- AIza ya29. hf_ gsk_ sk_live_ lsv2_pt_ tvly- glc_ "
    "eyJhbGciOiJIUzI1NiJ9.e30. https://hooks.slack.com/services/T/B/"
)
_TEMPLATES = [
    "password={}",
    "DB_PASSWORD_PROD = '{}'",
    'export OPENAI_API_KEY="{}"',
    '{{"clientSecret": "a \\" {}"}}',
    '"{{\\"access_token\\": \\"{}\\"}}"',
    "{{'credentials': {{'user': 'a', 'p': '{}'}}}}",
    "x-api-key: {}",
    "token: {}",
    "Authorization: Basic {}",
    "curl -H 'authorization: bearer {}'",
    "rejected Bearer {}",
    "Cookie: a=1; session={}",
    "postgres://app:{}@db/main",
    "redis://:p@ss/{}@cache",
    "https://example.com/?page=2&sig={}",
    "https://example.com/?key={}",
    'api_key: str | None = "{}"',
    'os.environ["API_KEY"] = "{}"',
    'password = """{}"""',
    "**Password:** {}",
    "**API key**: `{}`",
    "the password is: {}",
    "Authorization: Api-Key {}",
    "password: |\n  {}",
    "CREATE USER a WITH PASSWORD '{}'",
    "login --client-secret {}",
    "curl -u admin:{}",
    "OPENAI_KEY={}",
    "GITHUB_TOKEN_RO={}",
    "https://{}@github.com",
    "mysql -u root -p{}",
    "machine a login b password {}",
    "dbPass: {}",
    "client-key-data: {}",
    'password                    = "{}"',
    r"\\\"password\\\": \\\"{}\\\"",
    '{{"auth": {{"a": {{"b": 1}}, "c": "{}"}}}}',
    '{{"name": "Authorization", "value": "Basic {}"}}',
    "- name: DB_PASSWORD\n  value: {}",
    '<input name="api_key" value="{}">',
    "mysql --password {}",
    "<password>{}</password>",
    "my password is {}",
    "PASS=a,b;{}",
    "[type=int_type, input_value='{}', input_type=str]",
    "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
]
TEXTS_WITH_SECRET = [
    *(prefix + SECRET for prefix in _KEY_PREFIXES.split()),
    *(template.format(SECRET) for template in _TEMPLATES),
]


def read_forms(name):
    lines = (Path(__file__).parents[1] / "forms" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [line.translate(str.maketrans("⏎⇥␛", "\n\t\x1b")) for line in lines if not line.startswith("## ")]


def create_run_policy(unmasked_keys=None, redact=None, **limits):
    return ContentPolicy(Limits(**limits), redact, unmasked_keys).create_run_policy()


def sanitize_text(text):
    return create_run_policy().sanitize_text(text, 2000)


def sanitize_arguments(encoded):
    return create_run_policy().build_json_attribute(json.loads(encoded), 2000)


def is_leaked(sanitize, form, secret):
    """Whether five consecutive characters survive. Each § gets a different secret, so that none is a known value."""
    prefix, *suffixes = form.split("§")
    secrets = [secret[:2] + "abcdef"[index] + secret[2:] if index else secret for index in range(len(suffixes))]
    sanitized = sanitize(prefix + "".join(map(str.__add__, secrets, suffixes, strict=True)))
    substrings = (secret[start : start + 5] for start in range(len(secret) - 4))
    return any(substring in sanitized and substring not in form for substring in substrings)
