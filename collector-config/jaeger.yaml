# OTLP in, Jaeger out. Set JAEGER_ENDPOINT, and in a container LISTEN_HOST=0.0.0.0.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-localhost}:4317
      http:
        endpoint: ${env:LISTEN_HOST:-localhost}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512

exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_ENDPOINT:-jaeger:4317}
    tls:
      insecure: true
    sending_queue:
      # Jaeger rejects a message over 4 MiB, and such a batch is not retried.
      # A span over max_size is dropped, so max_size exceeds the largest span under Limits.full().
      batch: {sizer: bytes, min_size: 1000000, max_size: 4150000, flush_timeout: 200ms}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/jaeger]
