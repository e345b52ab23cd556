"""Turns tool schemas into Python names, source code, signatures and descriptions.

It also has the static checks of a cell, and the search over tools. The package does no I/O: the
host passes in all that it needs, including the text of the templates.
"""
