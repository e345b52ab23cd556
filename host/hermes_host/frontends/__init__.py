"""The ways in which people and tools use a host. They translate requests and hold no policy."""
