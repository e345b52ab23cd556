"""Converts cells of the history to a Jupyter notebook."""

from typing import Any

import nbformat.v4

from hermes_host.storage.history.reading import Record

_KERNEL = {"name": "hermes", "display_name": "Hermes", "language": "python"}
_v4: Any = nbformat.v4


def as_notebook(cells: list[Record]) -> dict[str, Any]:
    """Return a notebook of `cells`, which are whole records with the oldest first."""
    converted = [_cell(record, number) for number, record in enumerate(cells, 1)]
    return dict(_v4.new_notebook(cells=converted, metadata={"kernelspec": _KERNEL}))


def _cell(record: Record, number: int) -> Any:
    outputs = []
    if record["output"]:
        outputs.append(_v4.new_output("stream", name="stdout", text=record["output"]))
    if record["result"] is not None:
        data = {"text/plain": record["result"]}
        outputs.append(_v4.new_output("execute_result", data=data, execution_count=number))
    failed = record["status"] != "success"
    if failed:
        lines = (record["error"] or record["status"]).splitlines()
        kind = record["error_kind"] or record["status"]
        outputs.append(_v4.new_output("error", ename=kind, evalue=lines[-1], traceback=lines))
    facts = ("id", "label", "started_at", "status", "tool_calls_made")
    return _v4.new_code_cell(
        ("%%bash\n" if record["language"] == "shell" else "") + record["code"],
        id=record["id"],
        execution_count=number,
        outputs=outputs,
        # The tag lets the notebook run on past a cell that failed the first time too.
        metadata={"hermes": {key: record[key] for key in facts}}
        | ({"tags": ["raises-exception"]} if failed else {}),
    )
