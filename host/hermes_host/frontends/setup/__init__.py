"""`hermes-kernel setup`, which puts a client's servers behind the gate and can take that back.

It copies no server and no rule, since the host reads them from the client's own files (see
`config.following`). `registration` plans our entry in the client, with what `clients` knows of each
one, and `own_config` plans our config. `takeover` decides which direct servers to switch off,
`probing` tries them, and `earlier` converts a set-up that copied servers. `dialogue` shows the
resulting `plan` to the user. `journal` then writes it and keeps what `--undo` needs. `checkup` is
the part of `doctor` about all this.
"""
