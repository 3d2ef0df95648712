"""OpenAI's completion routes."""
