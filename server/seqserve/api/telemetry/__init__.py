"""A request's log line, metrics and trace."""
