"""Supervised worker processes. Knows jobs, processes and deaths, and nothing about models."""
