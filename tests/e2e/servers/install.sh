#!/usr/bin/env bash
# Usage: install.sh [jaeger|collector|prometheus|traceql-parser|docker-compose ...]
# Installs the named tools, or all of them, into a cache outside the checkout, and prints the path of each.
# Needs Go, npm, and either docker-compose or micromamba.
set -euo pipefail
cd "$(dirname "$0")"
cache_directory=${XDG_CACHE_HOME:-$HOME/.cache}/lanetrace-otel
mkdir -p "$cache_directory"

# Usage: build_go_server NAME GO_BUILD_ARGUMENTS...
# The cache key covers only this server's inputs, so a change to one server rebuilds no other.
build_go_server() {
    local name=$1 cache_key binary
    shift
    cache_key=$({ echo "$@" && cat "$name"/go.{mod,sum} && find "$name" -name '*.go' -exec cat {} +; } | git hash-object --stdin)
    binary=$cache_directory/$name-${cache_key:0:12}/$name
    if [ ! -x "$binary" ]; then
        # Renamed when complete, so that a concurrent test never starts a partly written file.
        go build -C "$name" -ldflags='-s -w' -o "$binary.$$" "$@" >&2
        mv "$binary.$$" "$binary"
    fi
    echo "$binary"
}

# Prints the directory in which Node.js can import the parser.
install_traceql_parser() {
    local directory=$cache_directory/traceql-parser
    if [ ! -d "$directory/node_modules/@grafana/lezer-traceql" ]; then
        npm install --prefix "$directory" --no-audit --no-fund @grafana/lezer-traceql@1 @lezer/lr@1 >&2
    fi
    echo "$directory"
}

install_docker_compose() {
    local prefix=$cache_directory/docker-compose
    command -v docker-compose && return
    if [ ! -x "$prefix/bin/docker-compose" ]; then
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge docker-compose >&2
    fi
    echo "$prefix/bin/docker-compose"
}

[ $# -gt 0 ] || set -- jaeger collector prometheus traceql-parser docker-compose
for tool in "$@"; do
    case $tool in
    jaeger) build_go_server jaeger github.com/jaegertracing/jaeger/cmd/jaeger ;;
    collector) build_go_server collector . ;;
    prometheus) build_go_server prometheus -tags remove_all_sd github.com/prometheus/prometheus/cmd/prometheus ;;
    traceql-parser) install_traceql_parser ;;
    docker-compose) install_docker_compose ;;
    *) echo "install.sh: unknown tool '$tool'" >&2 && exit 2 ;;
    esac
done
