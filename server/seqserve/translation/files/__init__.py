"""The formats of files that can be translated, with a module for each.

A format's module has one function, `read(data, languages, encoding)`. It returns the file's texts,
and a function that makes the translated file from their translations. `base.py` has those types.
A format whose texts have keys also has `outline(text)`, by which a result is changed in place.
"""
