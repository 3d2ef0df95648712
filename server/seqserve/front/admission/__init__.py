"""Which requests are let in, and for how long."""
