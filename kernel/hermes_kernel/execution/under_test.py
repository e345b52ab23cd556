"""For the pytest plugin: makes the project importable, and measures the code that cells run."""

import atexit
import json
import os
import sys

VARIABLE = "HERMES_KERNEL_PROJECT"
_WARNINGS = ["no-data-collected", "module-not-imported", "module-not-measured", "already-imported"]


def enter_project() -> None:
    """Apply the plugin's settings, if the environment has any."""
    if (text := os.environ.pop(VARIABLE, None)) is None:
        return
    settings = json.loads(text)
    sys.path[:0] = settings["path"]
    if settings["coverage"] is not None:
        try:
            from coverage import Coverage
        except ImportError:  # Cells run on another interpreter than the tests.
            return
        measurement = Coverage(config_file=False, data_suffix=True, **settings["coverage"])
        measurement.set_option("run:disable_warnings", _WARNINGS)
        measurement.start()
        atexit.register(measurement.save)
        atexit.register(measurement.stop)
