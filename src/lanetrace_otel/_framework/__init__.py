"""Every assumption about LangChain, LangGraph and deepagents. tests/integration/framework checks each of them."""
