extensions:
  jaeger_storage:
    backends:
      badger:
        badger:
          ephemeral: false
          directories: {keys: "${env:DATA_DIRECTORY}/keys", values: "${env:DATA_DIRECTORY}/values"}
      memory:
        memory: {max_traces: 100000}
  jaeger_query:
    storage: {traces: "${env:STORAGE}"}
    http: {endpoint: "${env:QUERY_ADDRESS}"}
    grpc: {endpoint: "${env:QUERY_GRPC_ADDRESS}"}

receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:GRPC_ADDRESS}"}
      http: {endpoint: "${env:HTTP_ADDRESS}"}

exporters:
  jaeger_storage_exporter: {trace_storage: "${env:STORAGE}"}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry:
    metrics: {level: none}
