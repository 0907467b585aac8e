"""The choice of a run's destination, and the built-in exporter.

A finished span passes through `pipeline`, the SDK's batch processor, `exporter`, `encoding`, `export_queue`,
`scheduler` and one of the `transports`.
"""
