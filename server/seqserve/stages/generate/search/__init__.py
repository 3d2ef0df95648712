"""Decoding strategies: greedy search and sampling, beam search, and scoring given answers.

A search never touches a tensor. In each step it describes the choices that it needs, the sampler
makes the choices of all searches at once, and each search extends its sequences from the result.
"""
