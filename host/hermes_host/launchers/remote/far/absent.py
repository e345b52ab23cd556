"""Sent in place of each module of `hermes_host.policy`, whose libraries the far side lacks.

The sandboxes import names from these modules for their annotations, and for work that only the host
does. Any use of one is an error.
"""


def __getattr__(name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*_: object, **__: object) -> None:
        raise RuntimeError(f"{__name__}.{name} is not available on the far side.")

    return type(name, (), {"__init__": refuse})
