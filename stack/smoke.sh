#!/usr/bin/env bash
# Starts the demo stack and checks that the agent's data reaches every backend. Needs Docker and curl.
set -euo pipefail
cd "$(dirname "$0")/.."
docker compose up --build --detach --wait

# Usage: expect_response DESCRIPTION EXPECTED_TEXT CURL_ARGUMENTS...
# Within three minutes, the response must contain EXPECTED_TEXT.
expect_response() {
    local description=$1 expected_text=$2
    shift 2
    for _ in $(seq 60); do
        if [[ $(curl --silent --fail --get --max-time 10 "$@") == *"$expected_text"* ]]; then
            echo "ok: $description"
            return
        fi
        sleep 3
    done
    echo "FAILED: $description. See: docker compose logs" >&2
    exit 1
}

runs_query='q={ span.lanetrace.outcome = "final_answer" }'
expect_response "Jaeger has the agent's spans" "invoke_agent travel-desk" "http://localhost:16686/api/v3/operations?service=travel-desk"
expect_response "Tempo finds its runs" traceID http://localhost:3200/api/search --data-urlencode "$runs_query"
expect_response "Prometheus has its cost" scripted-large "http://localhost:9090/api/v1/query?query=lanetrace_cost_total"
expect_response "Prometheus has the alert rules" AgentCallStuck http://localhost:9090/api/v1/rules
expect_response "Grafana has the dashboard" lanetrace-agents "http://localhost:3000/api/search?query=Agents"
expect_response "Grafana reaches Tempo" traceID http://localhost:3000/api/datasources/proxy/uid/tempo/api/search --data-urlencode "$runs_query"
expect_response "Grafana reaches Prometheus" '"OK"' http://localhost:3000/api/datasources/uid/prometheus/health
echo "The stack is still running. Stop it with: docker compose down --volumes"
