"""Parses YAML, JSON and TOML into plain values. It knows nothing of what the keys mean."""
