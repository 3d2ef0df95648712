"""Admission control: which requests are let in, and for how long.

`queue` bounds the instances in hand and enforces each request's deadline. It refuses a request
early if `overload` finds that other requests would make it late, or if `forecast` finds that it
would be late even with the workers to itself.
"""
