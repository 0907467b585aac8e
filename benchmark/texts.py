"""The texts that the workloads' models and tools return."""

import inspect
import json
import urllib.request
import uuid
from pydoc_data.topics import topics

PROSE = " ".join(" ".join(topics.values()).split())  # Python's own manual.
CODE = inspect.getsource(urllib.request)
FOUR_SCRIPTS = "Поезд отправляется утром. 列車は朝に出発します。يغادر القطار صباحا. ट्रेन सुबह चलती है। 🚆 " * 4000
RECORDS = json.dumps(
    [
        {
            "id": str(uuid.UUID(int=index**9)),
            "url": f"https://example.com/items/{index}?sort_key=date",
            "title": PROSE[index : index + 60],
        }
        for index in range(3000)
    ]
)
_SECRET_FORMATS = ("DB_PASSWORD={}", '"api_key": "{}"', "curl -H 'Authorization: Bearer {}'")
# A configuration file and a log, with a secret on one line in four.
SECRETS = "\n".join(
    f"{PROSE[index * 50 : index * 50 + 150]}\nDB_HOST_{index}=db{index}.internal\nretries = {index % 7}\n"
    + _SECRET_FORMATS[index % 3].format(uuid.uuid4().hex[:24])
    for index in range(2000)
)
# An email address after every 150 characters.
EMAILS = " ".join(f"{PROSE[start : start + 150]} user{start}@example.com" for start in range(0, 300_000, 150))
# Repeated without end, these make masking examine the most candidates.
ADVERSARIAL_PATTERNS = (
    "password",
    "password=",
    'token="\\',
    "sk-",
    "://a:",
    "bearer ",
    "eyJ",
    "secret_",
    "pass is ",
    "key>a",
)


def generate_excerpts(text, length):
    """Each excerpt starts at another offset, so that a cache of earlier texts has no hits."""
    if len(text) < 2 * length:
        text *= 2 * length // len(text) + 1
    start = 0
    while True:
        start = (start + 7919) % (len(text) - length)
        yield text[start : start + length]
