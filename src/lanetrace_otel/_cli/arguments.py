"""The command line's grammar."""

import argparse
from pathlib import Path

_TRACE_FORMATS = ("text", "markdown", "json", "mermaid", "html", "waterfall")
_KEYS = "user, thread, run_name, agent, model, tool, prompt, end_reason"
_TIME_EXAMPLES = "such as 90m, 7d, yesterday, 14:30 or 2027-01-31"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lanetrace-otel", description="OpenTelemetry traces for LangChain agents.")
    commands = parser.add_subparsers(dest="command", required=True)

    show = commands.add_parser("show", help="print a trace, a thread or the newest run as a conversation")
    selection = show.add_mutually_exclusive_group()
    selection.add_argument("trace_id", nargs="?", metavar="TRACE_ID", help="a trace id or a traceparent")
    selection.add_argument("--thread", metavar="ID", help="show every run with this thread_id")
    _add_since(show, "7d")
    _add_format(show, *_TRACE_FORMATS)
    _add_source(show)

    list_runs = commands.add_parser("list", help="list runs, newest first")
    _add_filters(list_runs, "1h")
    list_runs.add_argument("--limit", type=_parse_positive_int, default=20, metavar="COUNT", help="default: 20")
    _add_format(list_runs, "text", "json")
    _add_source(list_runs)

    report = commands.add_parser("report", help="add up cost, tokens, errors and time by user, model or another key")
    report.add_argument("--by", required=True, metavar="KEY", help=f"{_KEYS}, day, or an attribute name")
    _add_filters(report, "24h")
    _add_format(report, "text", "json", "csv")
    _add_source(report)

    tail = commands.add_parser("tail", help="receive OTLP/HTTP on loopback and show runs as they go")
    tail.add_argument("--port", type=int, default=4318, help="default: 4318")
    view = tail.add_mutually_exclusive_group()
    view.add_argument("-v", "--verbose", action="store_true", help="print each finished run as show does")
    _add_format(view, "waterfall", "mermaid")

    demo = commands.add_parser("demo", help="run a deep agent and print its trace")
    demo.add_argument("--model", metavar="PROVIDER:NAME", help="use this real model instead of the scripted one")
    _add_format(demo, "waterfall", *_TRACE_FORMATS[:-1])
    demo.add_argument("--html-file", type=Path, metavar="PATH", help="also write the trace to this HTML page")
    _add_destination(demo)

    _add_destination(commands.add_parser("doctor", help="show the settings in effect and send a test span"))
    return parser


def _add_format(parser: argparse._ActionsContainer, default: str, *others: str) -> None:
    parser.add_argument(
        "--format", type=_normalize_choice, choices=(default, *others), default=default, help=f"default: {default}"
    )


def _add_since(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--since", metavar="TIME", help=f"{_TIME_EXAMPLES}; default: {default}, and none for files")


def _add_filters(parser: argparse.ArgumentParser, default_since: str) -> None:
    _add_since(parser, default_since)
    parser.add_argument("--until", metavar="TIME", help="only runs that started before this time")
    parser.add_argument(
        "--where",
        type=_parse_condition,
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help=f"only runs in which a span has this value; KEY is {_KEYS} or an attribute name",
    )


def _add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source",
        action="append",
        dest="sources",
        metavar="URL_OR_FILE",
        help="the query URL of Jaeger or Tempo, or a file (repeatable; - is standard input); default: "
        "LANETRACE_OTEL_SOURCE, else LANETRACE_OTEL_OUTPUT_FILE, else http://localhost:16686",
    )
    parser.add_argument(
        "--header", action="append", dest="headers", default=[], metavar="KEY=VALUE", help="a header for the backend"
    )


def _add_destination(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="OTLP endpoint of a backend, such as http://localhost:4318")
    parser.add_argument("--protocol", help="http/protobuf (default), http/json or grpc")


def _normalize_choice(text: str) -> str:
    choice = text.strip().lower()
    return "markdown" if choice == "md" else choice


def _parse_condition(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator or not key.strip() or key.rstrip().endswith(("!", "<", ">")):
        raise argparse.ArgumentTypeError(f"must have the form KEY=VALUE, got {text!r}")
    return key, value.strip()


def _parse_positive_int(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, got {text!r}")
    return int(text)
