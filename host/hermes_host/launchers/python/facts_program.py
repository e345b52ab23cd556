"""Prints the `Facts` of the interpreter that runs it, as JSON.

The host passes this text to `python -c`. Keep to syntax that Python 2 can read, so that an
interpreter that is too old can still report its version.
"""

import json
import os
import sys
import sysconfig

packages = {}
for folder in reversed(sys.path):
    try:
        entries = os.listdir(folder)
    except OSError:
        continue
    for entry in entries:
        if entry.endswith(".dist-info"):
            name, _, version = entry[: -len(".dist-info")].rpartition("-")
            packages[name] = version
facts = {
    "version": ".".join(map(str, sys.version_info[:3])),
    "abi": sysconfig.get_config_var("SOABI") or "unknown",
    "packages": packages,
}
print(json.dumps(facts))
