"""Runs kernels on a remote machine, which the host reaches through one byte stream."""
