"""The code that runs in the kernel's process, beside the cells. The host trusts none of it."""
