# OTLP in, Tempo out. Set TEMPO_ENDPOINT, and in a container LISTEN_HOST=0.0.0.0.
# For Grafana Cloud, TEMPO_ENDPOINT is the stack's OTLP URL (it ends in /otlp), TEMPO_USER its instance id,
# and TEMPO_TOKEN an access token. Tempo itself has no authentication, so your own needs neither.
extensions:
  basic_auth/tempo:
    client_auth:
      username: "${env:TEMPO_USER:-none}"
      password: "${env:TEMPO_TOKEN:-none}"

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
  otlp_http/tempo:
    endpoint: ${env:TEMPO_ENDPOINT:-http://tempo:4318}
    auth:
      authenticator: basic_auth/tempo
    sending_queue:
      # A span over max_size is dropped, so max_size exceeds the largest span under Limits.full().
      batch: {sizer: bytes, min_size: 1000000, max_size: 4150000, flush_timeout: 200ms}

service:
  extensions: [basic_auth/tempo]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/tempo]
