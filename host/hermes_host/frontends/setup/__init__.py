"""`hermes-kernel setup`, which moves a client's servers behind the gate and can move them back.

`clients` says where each client keeps its servers, and `finding` reads them. `takeover` and
`registration` plan the changes, `probing` tries the servers, and `dialogue` shows the plan to the
user. `journal` then writes the files, through `changes`, and keeps what `--undo` needs.
"""
