"""The front process, which takes a parsed request to its predictions. It knows no protocol.

Begin with `service.py`, which admits a request, and `pipeline.py`, which has its steps.
"""
