"""ce-api: a chat API of OpenAI's kind, on the official client."""
