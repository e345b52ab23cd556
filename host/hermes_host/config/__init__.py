"""Loads the config, keeps it current while its files change, and finds its secrets.

`models` lists the keys. `source` watches the files and has `loading` read them, with the parsers in
`formats` and the other clients' dialects in `clients`. `scope` adds the settings of one session.
The entries of `grants` are in `rules`, and their tests of arguments are in `conditions`.
"""
