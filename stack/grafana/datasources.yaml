# Jaeger is linked by URL, and is no data source: Grafana's search uses an API that Jaeger 2.21 removed.
apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    uid: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 15s # no shorter than the agents' OTEL_METRIC_EXPORT_INTERVAL
      exemplarTraceIdDestinations:
        - name: trace_id
          datasourceUid: tempo
        - name: trace_id # for visitors who may not open Explore
          url: http://localhost:16686/trace/$${__value.raw}
          urlDisplayLabel: Open in Jaeger
  - name: Tempo
    type: tempo
    uid: tempo
    access: proxy
    url: http://tempo:3200
