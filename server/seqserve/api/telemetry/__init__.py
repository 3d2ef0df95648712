"""Records each request as a log line, as metrics and as a trace. `exchange.py` does all three."""
