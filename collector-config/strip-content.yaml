# A fragment for a Collector that you already run: removes prompts, arguments, results and error text.
# Pass it as a second --config, and add transform/strip_content to your traces pipeline's processors.
processors:
  transform/strip_content:
    error_mode: propagate # drop a batch rather than export its content
    trace_statements:
      - statements:
          - delete_matching_keys(span.attributes, "^gen_ai\\.(input\\.messages|output\\.messages|system_instructions|request\\.stop_sequences)$")
          - delete_matching_keys(span.attributes, "^gen_ai\\.tool\\.(description|call\\.arguments|call\\.result)$")
          - delete_matching_keys(span.attributes, "^gen_ai\\.retrieval\\.(query\\.text|documents)$")
          - delete_key(span.attributes, "gen_ai.evaluation.explanation")
          - delete_matching_keys(span.attributes, "^lanetrace\\.(label|earlier_messages|todos\\.items|pause\\.payload|resume\\.value)$")
          # These describe the recorded content, so capture_content=False omits them too.
          - delete_matching_keys(span.attributes, "^lanetrace\\.(omitted_messages|prompt\\.id|content\\.omitted)$")
          - delete_key(span.attributes, "lanetrace.result.original_chars") where span.attributes["lanetrace.result.evicted"] != true
          # Except for deepagents' own tools, a handoff's target can be any argument that the model wrote.
          - >-
            delete_key(span.attributes, "gen_ai.transfer.target.name")
            where span.attributes["gen_ai.tool.name"] != "task" and span.attributes["gen_ai.tool.name"] != "start_async_task"
          - set(span.status.message, "") where span.attributes["lanetrace.event"] != nil
      - statements:
          - >-
            delete_matching_keys(spanevent.attributes, "^exception\\.(message|stacktrace)$")
            where span.attributes["lanetrace.event"] != nil
