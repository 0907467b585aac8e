"""Measures the recall of masking on the forms in tests/forms, and its false positives on ordinary code and prose."""

import argparse
import runpy
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

WINDOW_CHARS = 500
EXCLUDED_DIRECTORIES = {"test", "tests", "idle_test", "site-packages"}

forms = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tests/support/masking_forms.py")))


def read_sources(*directories):
    for directory in directories:
        for path in sorted(directory.rglob("*.py")):
            if EXCLUDED_DIRECTORIES.isdisjoint(path.relative_to(directory).parts):
                yield path.read_text(encoding="utf-8", errors="replace")


def find_package_directory(name):
    return Path(find_spec(name).origin).parent


def print_row(cells, failures, show_failures):
    print(f"| {' | '.join(cells)} |")
    for failure in failures if show_failures else ():
        print(repr(failure))


def print_recall(show_failures):
    cases = [(forms.sanitize_text, form) for form in forms.read_forms("secret") + forms.read_forms("missed")]
    cases += [(forms.sanitize_arguments, form) for form in forms.read_forms("arguments")]
    print("| Type of secret | Forms | Masked |\n|---|---|---|")
    for secret_type, secret in forms.SECRETS_BY_TYPE.items():
        leaked = [form for sanitize, form in cases if forms.is_leaked(sanitize, form, secret)]
        print_row([secret_type, str(len(cases)), f"{1 - len(leaked) / len(cases):.1%}"], leaked, show_failures)


def split_into_windows(texts):
    return [text[start : start + WINDOW_CHARS] for text in texts for start in range(0, len(text), WINDOW_CHARS)]


def print_false_positives(show_failures):
    client_directories = map(find_package_directory, ("requests", "httpx"))
    corpora = {
        "Forms without a secret": [
            form for name in ("ordinary", "business", "mistaken") for form in forms.read_forms(name)
        ],
        "Python's standard library": split_into_windows(read_sources(Path(sysconfig.get_path("stdlib")))),
        "requests and httpx": split_into_windows(read_sources(*client_directories)),
        "Prose: Python's manual": split_into_windows(topics.values()),
    }
    print("\n| Ordinary text | Texts | With something masked |\n|---|---|---|")
    for name, texts in corpora.items():
        changed = [(text, sanitized) for text in texts if (sanitized := forms.sanitize_text(text)) != text]
        lines = [line for text, sanitized in changed for line in text.splitlines() if line not in sanitized]
        print_row([name, f"{len(texts):,}", f"{len(changed) / len(texts):.2%}"], lines, show_failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="print each leak, and each ordinary line that was masked")
    arguments = parser.parse_args()
    print_recall(arguments.show)
    print_false_positives(arguments.show)


if __name__ == "__main__":
    main()
