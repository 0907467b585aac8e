"""Pure functions from messages, tools and documents to the shapes of the GenAI conventions."""
