# A tier in front of several Collectors that run gateway.yaml: sends all spans of a trace to the same gateway.
# Set GATEWAY_HOSTNAME to a DNS name with one address for each gateway, such as a headless Kubernetes service,
# and in a container LISTEN_HOST=0.0.0.0. Run as many copies as you need; they all choose the same gateway.
extensions:
  health_check:
    endpoint: ${env:LISTEN_HOST:-localhost}:13133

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
    limit_mib: 1500 # for a container of 2 GiB
    spike_limit_mib: 300

exporters:
  load_balancing:
    routing_key: traceID
    resolver:
      dns:
        hostname: ${env:GATEWAY_HOSTNAME:-gateway}
        port: "${env:GATEWAY_PORT:-4317}"
    # Without a queue at this level, a routing error reaches the sender, which retries.
    # Retries at this level are off too: they would send a batch again to the gateways that accepted their part.
    sending_queue:
      enabled: false
    protocol:
      otlp: # Each gateway has its own connection, queue and retries.
        tls:
          insecure: true # gateway.yaml's receiver has no TLS
        retry_on_failure:
          max_elapsed_time: 5m
        sending_queue:
          sizer: bytes
          queue_size: 200000000
          # A gateway rejects a message over 4 MiB, and such a batch is not retried.
          # A span over max_size is dropped, so max_size exceeds the largest span under Limits.full().
          batch: {sizer: bytes, min_size: 1000000, max_size: 4150000, flush_timeout: 200ms}

service:
  extensions: [health_check]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [load_balancing]
