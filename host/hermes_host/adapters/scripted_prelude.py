# The cell that `ScriptedRun` runs before a model's code. It is read as text, and never imported.
# It defines each tool as a global function, and the function that gives the final answer.
# It has no docstring and no top-level import, which would be left among the model's variables.


def _hermes_define(
    tools: list[tuple[str, str, list[str]]], answer: str, has_answer: str, unpacks_a_dict: bool
) -> None:
    from hermes_tools import call, emit

    def define(name: str, target: str, parameters: list[str]) -> None:
        def tool(*values: object, **keywords: object) -> object:
            lone = values[0] if unpacks_a_dict and len(values) == 1 and not keywords else None
            if isinstance(lone, dict) and lone.keys() <= set(parameters):
                values, keywords = (), lone
            given = dict(zip(parameters, values, strict=False))
            if len(values) > len(parameters) or given.keys() & keywords.keys():
                raise TypeError(f"{name}() takes these, once each: {parameters}")
            return call(f"host/{target}", given | keywords)

        tool.__name__ = tool.__qualname__ = name
        globals()[name] = tool

    def finish(*values: object, **keywords: object) -> None:
        globals()["_hermes_answer"] = values, keywords
        emit(has_answer)
        raise SystemExit  # An `except Exception` in the model's code does not catch this.

    for each in tools:
        define(*each)
    globals()[answer] = finish


_hermes_define(*globals()["_hermes_tools"])
