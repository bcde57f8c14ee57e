"""The server: OpenAI's transcription routes, Wyoming, tool calls and a page."""
