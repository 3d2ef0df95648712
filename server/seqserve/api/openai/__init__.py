"""OpenAI's routes for completions, chat completions and models."""
