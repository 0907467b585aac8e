# A production gateway: keeps runs that failed, ended badly, were interrupted, were expensive or slow, or were scored,
# and a tenth of the rest. It queues them on disk. For more than one gateway, see load-balancer.yaml.
# Set BACKEND_ENDPOINT (OTLP over gRPC), BACKEND_PLAINTEXT=true if it has no TLS, and in a container LISTEN_HOST=0.0.0.0.
# QUEUE_DIRECTORY must outlive the container and be writable by its user, uid 10001.
extensions:
  file_storage:
    directory: ${env:QUEUE_DIRECTORY:-/var/lib/otelcol/queue}
    create_directory: true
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
    limit_mib: 3000 # for a container of 4 GiB
    spike_limit_mib: 600

  tail_sampling:
    # Keep a trace as soon as one span matches a policy, so that a stuck run can be seen while it is stuck.
    sampling_strategy: span-ingest
    # A run's local root span, with its status and totals, ends last. So wait long for it, and decide soon after it.
    decision_wait: 15m
    decision_wait_after_root_received: 5s
    num_traces: 50000 # more than the traces that start in 15 minutes
    decision_cache: # spans that come after the decision follow it
      sampled_cache_size: 500000
      non_sampled_cache_size: 500000
    policies:
      - name: failed
        type: status_code
        status_code: {status_codes: [ERROR]}
      - name: notable
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span:
            - &notable >-
              span.attributes["lanetrace.event"] == "score" or span.attributes["lanetrace.event"] == "progress"
              or span.attributes["lanetrace.total.errors"] > 0
              or (span.attributes["lanetrace.run.end_reason"] != nil
              and span.attributes["lanetrace.run.end_reason"] != "answered"
              and span.attributes["lanetrace.run.end_reason"] != "handoff")
      - name: interrupted-resumed-or-costly
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span:
            - span.attributes["lanetrace.run.status"] == "interrupted" # paused or drained
            - span.attributes["lanetrace.resume.pause_id"] != nil
            - span.attributes["lanetrace.total.cost_usd"] >= 0.5
      - name: slow
        type: latency
        latency: {threshold_ms: 120000}
      - name: a-tenth-of-the-rest
        type: probabilistic
        probabilistic: {sampling_percentage: 10}

  # A score often comes after its trace was dropped, and so can a run that outlives its HTTP request. So notable spans
  # also take a pipeline without sampling. Each filter drops what it matches, and together they send every span once.
  filter/notable:
    error_mode: ignore
    trace_conditions: [*notable]
  filter/all_but_notable:
    error_mode: ignore
    trace_conditions:
      - >-
        not (span.attributes["lanetrace.event"] == "score" or span.attributes["lanetrace.event"] == "progress"
        or span.attributes["lanetrace.total.errors"] > 0
        or (span.attributes["lanetrace.run.end_reason"] != nil
        and span.attributes["lanetrace.run.end_reason"] != "answered"
        and span.attributes["lanetrace.run.end_reason"] != "handoff"))

exporters:
  otlp_grpc/backend:
    endpoint: ${env:BACKEND_ENDPOINT:-tempo:4317}
    tls:
      insecure: ${env:BACKEND_PLAINTEXT:-false}
    retry_on_failure:
      max_elapsed_time: 0s # never give up; the queue's size is the bound
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 2000000000
      # Jaeger and Tempo reject a message over 4 MiB, and such a batch is not retried.
      # A span over max_size is dropped, so max_size exceeds the largest span under Limits.full().
      batch: {sizer: bytes, min_size: 1000000, max_size: 4150000, flush_timeout: 1s}

service:
  extensions: [file_storage, health_check]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, tail_sampling, filter/notable]
      exporters: [otlp_grpc/backend]
    traces/notable:
      receivers: [otlp]
      processors: [memory_limiter, filter/all_but_notable]
      exporters: [otlp_grpc/backend]
