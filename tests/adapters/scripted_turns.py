"""The contract suite's turns, for frameworks whose model only writes code."""


def as_code(turn, template="{}"):
    """Return a turn's code inside the template. Direct calls become calls to global functions."""
    if not isinstance(turn, str):
        turn = "\n".join(f"print({name}(**{arguments!r}))" for name, arguments in turn)
    return template.replace("{}", turn)
