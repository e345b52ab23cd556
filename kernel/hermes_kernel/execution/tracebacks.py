"""Short tracebacks: the frames of the user's own code, as plain text."""

import os
import sysconfig
import traceback

from hermes_kernel import errors, text

CELL_PREFIX = "<cell "
DRIVER = "await get_ipython().run_program()"
"""The cell that stands for a script or a command."""
_MAX_FRAMES = 12
_MAX_BYTES = 1024 * 1024
_MAX_MESSAGE_BYTES = 1000
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(errors.__file__) + os.sep,
    "<frozen ",
    "zmq/backend/",  # Cython gives its frames relative paths.
)


class Refused(SystemExit):
    """Ends a program with one sentence and no traceback."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.code = status


def format_error(error: BaseException) -> str:
    """Format an error with only the user's own frames, and clip it to a limit."""
    if isinstance(error, Refused):
        return str(error)
    summary = traceback.TracebackException.from_exception(error, compact=True)
    _keep_own_frames(summary)
    formatted = "".join(summary.format()).replace(f"{errors.__name__}.", "")
    return text.clip(formatted.rstrip(), _MAX_BYTES)


def message_of(error: BaseException) -> str:
    """Return an error's clipped message, or an empty string if its `__str__` fails."""
    try:
        return text.clip(str(error), _MAX_MESSAGE_BYTES)
    except Exception:
        return ""


def _keep_own_frames(first: traceback.TracebackException) -> None:
    remaining = [first]
    while remaining:
        summary = remaining.pop()
        frames = [_without_carets(frame) for frame in summary.stack if _is_own(frame)]
        if len(frames) > _MAX_FRAMES:
            gap = f"{len(frames) - _MAX_FRAMES} frames left out"
            half = _MAX_FRAMES // 2
            frames[half:-half] = [traceback.FrameSummary("...", 0, gap, line="")]
        summary.stack = traceback.StackSummary.from_list(frames)
        linked = [summary.__cause__, summary.__context__, *(summary.exceptions or ())]
        remaining += [other for other in linked if other is not None]


def _is_own(frame: traceback.FrameSummary) -> bool:
    is_library = frame.filename.startswith(_LIBRARY_FOLDERS) or "site-packages" in frame.filename
    return not is_library and frame.line != DRIVER


def _without_carets(frame: traceback.FrameSummary) -> traceback.FrameSummary:
    return traceback.FrameSummary(frame.filename, frame.lineno, frame.name, line=frame.line)
