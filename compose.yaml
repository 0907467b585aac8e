# The demo stack: docker compose up, then Jaeger at http://localhost:16686 and Grafana at http://localhost:3000.
name: lanetrace-otel

x-healthcheck-timing: &healthcheck-timing
  interval: 5s
  timeout: 3s
  retries: 30

services:
  agent:
    build:
      context: .
      dockerfile: stack/Dockerfile
    init: true
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_SERVICE_NAME: travel-desk
      OTEL_METRICS_EXPORTER: otlp
      OTEL_METRIC_EXPORT_INTERVAL: "5000"
    depends_on: [collector]

  collector: # its image has no program that could check its health
    image: otel/opentelemetry-collector-contrib:0.166.0
    volumes:
      - ./collector-config/demo.yaml:/etc/otelcol-contrib/config.yaml:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on: [jaeger, tempo, prometheus]

  jaeger:
    image: jaegertracing/jaeger:2.23.0
    ports:
      - 127.0.0.1:16686:16686
    healthcheck:
      <<: *healthcheck-timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]

  tempo:
    image: grafana/tempo:3.1.2
    command: [-target=all, -config.file=/etc/tempo.yaml]
    volumes:
      - ./stack/tempo.yaml:/etc/tempo.yaml:ro
      - tempo-data:/var/tempo
    ports:
      - 127.0.0.1:3200:3200
    healthcheck:
      <<: *healthcheck-timing
      test: [CMD, /tempo, -health]

  prometheus:
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.enable-otlp-receiver
      - --enable-feature=exemplar-storage
      - --enable-feature=created-timestamp-zero-ingestion # each process's counters then start from a zero
    volumes:
      - ./stack/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./stack/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports:
      - 127.0.0.1:9090:9090
    healthcheck:
      <<: *healthcheck-timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:13.3.2
    environment:
      # Anyone may view, and admin/admin may edit, which is why the port is published on loopback only.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/agents.json
    volumes:
      - ./stack/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/datasources.yaml:ro
      - ./stack/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/dashboards.yaml:ro
      - ./stack/grafana/agents.json:/etc/grafana/dashboards/agents.json:ro
    ports:
      - 127.0.0.1:3000:3000
    healthcheck:
      <<: *healthcheck-timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  tempo-data:
