"""LibreTranslate's API, for texts, files and the detection of languages."""
