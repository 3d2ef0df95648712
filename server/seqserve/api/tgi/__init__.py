"""Hugging Face's text-generation-inference and task routes."""
