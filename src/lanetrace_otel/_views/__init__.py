"""The trace model (`model`, `trace`) and the views that render it. Nothing here imports LangChain."""
