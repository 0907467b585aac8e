# The demo stack's Collector: traces to Jaeger and Tempo, metrics to Prometheus.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512

exporters:
  otlp_grpc/jaeger:
    endpoint: jaeger:4317
    tls:
      insecure: true
    sending_queue:
      # Jaeger and Tempo reject a message over 4 MiB, and such a batch is not retried.
      # A span over max_size is dropped, so max_size exceeds the largest span under Limits.full().
      batch: &by-bytes {sizer: bytes, min_size: 1000000, max_size: 4150000, flush_timeout: 200ms}
  otlp_grpc/tempo:
    endpoint: tempo:4317
    tls:
      insecure: true
    sending_queue:
      batch: *by-bytes
  otlp_http/prometheus:
    endpoint: http://prometheus:9090/api/v1/otlp

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/jaeger, otlp_grpc/tempo]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/prometheus]
