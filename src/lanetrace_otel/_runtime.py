"""The state of the process. A forked child starts with a new one, and tests replace it."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any

SLOW_STEP_NANOSECONDS = 100_000_000


class Runtime:
    """The clock, and one instance of each service class.

    A service is any class with a constructor that takes no arguments. It may define `close()`, and it may set
    `survives_fork = True` if a forked child is to keep the same instance.
    """

    def __init__(
        self, *, clock: Callable[[], int] = time.time_ns, slow_step_nanoseconds: int = SLOW_STEP_NANOSECONDS
    ) -> None:
        self.clock = clock
        self.slow_step_nanoseconds = slow_step_nanoseconds
        self._services: dict[type, Any] = {}
        self._locks: dict[type, threading.RLock] = {}
        self._parent: Runtime | None = None

    def get_service[T](self, service_class: type[T]) -> T:
        """Return the instance of `service_class`, which is created on first use."""
        service: T | None = self._services.get(service_class)
        if service is None:
            # The lock is created here because one that predates gevent's monkey patching would deadlock.
            with self._locks.setdefault(service_class, threading.RLock()):
                if (service := self._services.get(service_class)) is None:
                    service = self._services[service_class] = service_class()
        return service

    def find_service[T](self, service_class: type[T]) -> T | None:
        """Return the instance of `service_class` if it has been created."""
        return self._services.get(service_class)

    def add_service(self, service: object) -> None:
        """Use `service` in place of the default instance of its class."""
        self._services[type(service)] = service

    def close(self) -> None:
        """Stop the threads of all services, and discard the data that they hold."""
        for service in reversed(list(self._services.values())):
            if close := getattr(service, "close", None):
                close()

    def create_child(self) -> Runtime:
        """Create the runtime of a forked process."""
        child = Runtime(clock=self.clock, slow_step_nanoseconds=self.slow_step_nanoseconds)
        child._parent = self  # garbage collection would close sockets that the parent process still uses
        child._services = {key: each for key, each in self._services.items() if getattr(each, "survives_fork", False)}
        return child


_runtime = Runtime()


def get_runtime() -> Runtime:
    return _runtime


def set_runtime(runtime: Runtime) -> None:
    global _runtime
    _runtime = runtime


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: set_runtime(_runtime.create_child()))
