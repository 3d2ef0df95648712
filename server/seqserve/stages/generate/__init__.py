"""The generate stage, which turns input token ids into output token ids. Only workers import it.

`stage.py` loads a model and starts an engine, and `engine.py` has the step that the engine repeats.
In a step, `scheduler/` picks the jobs, `drafts/` guesses their next tokens, a `Decoder` computes
logits, and `search/` turns the logits into tokens.
"""
