server:
  http_listen_port: 3200

distributor:
  max_attribute_bytes: 1310720 # the largest attribute under Limits.full(); the default of 2048 truncates JSON
  receivers:
    otlp:
      protocols:
        grpc:
          endpoint: 0.0.0.0:4317

overrides:
  defaults:
    global:
      max_bytes_per_trace: 50000000 # past the default of 5 MB a long run loses its last spans, the local root span among them

storage:
  trace:
    backend: local
    wal:
      path: /var/tempo/wal
    local:
      path: /var/tempo/blocks

usage_report:
  reporting_enabled: false
