"""The values of `lanetrace.purpose` for a model call that does not state one. Middleware can add any other."""

AGENT = "agent"
MIDDLEWARE = "middleware"
TOOL = "tool"
NODE = "node"
CHAIN = "chain"
DIRECT = "direct"
DECISION = "decision"
