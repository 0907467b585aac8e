"""The PromQL and TraceQL queries of the dashboard and the manual."""

import json
import re

from support.agents import ROOT

DASHBOARD = json.loads((ROOT / "stack/grafana/agents.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"]}
TARGETS = [target for panel in PANELS.values() for target in panel.get("targets", ())]
DOCS = "".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md")))


def get_documented_queries(language):
    """A code block holds one PromQL query, or one TraceQL query on each line."""
    blocks = re.findall(rf"```{language}\n(.*?)```", DOCS, re.DOTALL)
    return blocks if language == "promql" else [line for block in blocks for line in block.splitlines() if line]


def substitute_variables(query, service=".+", period="1h"):
    """Replaces Grafana's template variables."""
    query = re.sub(r"\$service|\$\{service:regex}", service, query)
    return re.sub(r"\$__(rate_interval|interval|range)", period, query)


def get_panel_query(title, **variables):
    return substitute_variables(PANELS[title]["targets"][0]["expr"], **variables)
