"""The registry of models: loading, sharing, reloading and unloading."""
