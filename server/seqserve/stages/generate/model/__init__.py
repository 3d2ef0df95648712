"""The architectures of the native engine. Each is written once, for every kind of device."""
