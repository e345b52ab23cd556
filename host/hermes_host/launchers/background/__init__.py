"""Apps that run in the background, in the sandbox, until they are stopped or the host ends."""

from hermes_host.launchers.background.registry import BackgroundServices
from hermes_host.launchers.background.service import Service, ServiceError

__all__ = ["BackgroundServices", "Service", "ServiceError"]
