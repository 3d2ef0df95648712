"""The REST listener, and the code that all routes share.

A request passes `connections.py` (deadlines and caps on the socket), `guard.py` (the key, the body
and errors) and `app.py` (routing), and then reaches a handler that was declared with `route.py`.
"""
