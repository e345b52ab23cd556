"""The parts of `hermes_tools.py` and `hermes_tools.pyi` that are the same for any set of tools.

These files are never imported. The host reads them and passes their text to the functions that
write the two modules, so the rule that `hermes_stubs` does no I/O does not apply to them.
"""
