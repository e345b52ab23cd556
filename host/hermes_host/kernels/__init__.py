"""Starts, talks to and stops kernels. The rules for running a cell are in `cells`."""
