"""Links the names in a whole text to the entities of one or more catalogs.

1. `document.py` splits the text into words, and holds the tagger's mentions, which we call tags.
2. `candidates.py` finds each span that is an alias, with the entities that it could name.
3. `features.py` describes each candidate of each span by a few dozen numbers.
4. `scoring.py` weighs those by `weights.json`, and decides on each span's best candidate.
5. `linker.py` chooses among overlapping spans, and applies `short_names.py` and `rules.py`.

After a change to the candidates or their features, fit the weights again: `models/linker/fit.py`.
"""
