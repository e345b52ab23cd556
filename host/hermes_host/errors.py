"""The errors that the host's API raises. A cell that fails reports that in its result instead.

    HostError *
        ConfigError *
        NotFound *
        SessionError *
            NameIsClosing    storage/names.py
        LaunchError
            InstallsAreOff
        CheckerError         checks/mypy_runner.py
        KernelError          kernels/connection.py
        ServiceError         services/service.py
        TooLarge             serving/http/exchange.py

`hermes_host` exports those with a star. An error that belongs to one part of the host is defined
in the file beside its name. The errors that a cell's own code sees are in `hermes_kernel.errors`.
"""


class HostError(Exception):
    """The host cannot do what was asked. This is the base class of the host's errors."""


class ConfigError(HostError):
    """The config cannot be read or is not valid."""


class SessionError(HostError):
    """A session cannot be opened or used."""


class LaunchError(HostError):
    """A kernel could not be started."""


class InstallsAreOff(LaunchError):
    """Packages were asked for, and the config allows none."""


class NotFound(HostError):
    """The script, artifact, session, variable or record that was asked for does not exist."""
