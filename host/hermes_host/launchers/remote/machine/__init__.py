"""The code that runs on the remote machine, around the relay.

It starts the kernel in the same sandboxes as the local launcher does.
"""
