"""The RPC channel from the kernel to the host, and the tickets that its requests carry."""
