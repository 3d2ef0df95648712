"""DeepL's API: text, languages, glossaries and documents."""
