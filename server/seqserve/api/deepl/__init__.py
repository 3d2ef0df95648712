"""DeepL's API, for texts, languages, glossaries and documents."""
