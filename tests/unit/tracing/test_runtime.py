"""`Runtime`."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanetrace_otel._runtime import Runtime


class Service:
    pass


class InheritedService:
    survives_fork = True


def test_service_is_created_once_on_first_use():
    runtime = Runtime()
    assert runtime.find_service(Service) is None
    service = runtime.get_service(Service)
    assert runtime.get_service(Service) is runtime.find_service(Service) is service
    assert Runtime().get_service(Service) is not service


def test_added_service_replaces_default_instance():
    runtime = Runtime()
    runtime.get_service(Service)
    service = Service()
    runtime.add_service(service)
    assert runtime.get_service(Service) is service


def test_concurrent_first_use_creates_one_instance():
    runtime = Runtime()
    barrier = threading.Barrier(4)
    instances = []

    class SlowService:
        def __init__(self):
            instances.append(self)
            time.sleep(0.02)

    def get_slow_service(_):
        barrier.wait(30)
        return runtime.get_service(SlowService)

    with ThreadPoolExecutor(4) as pool:
        services = list(pool.map(get_slow_service, range(4)))
    assert services == instances * 4


def test_constructor_error_is_not_cached():
    runtime = Runtime()
    errors = [OSError("constructor failed")]

    class FailingService:
        def __init__(self):
            if errors:
                raise errors.pop()

    with pytest.raises(OSError, match="constructor failed"):
        runtime.get_service(FailingService)
    assert isinstance(runtime.get_service(FailingService), FailingService)


def test_service_is_closed_before_its_dependency():
    runtime = Runtime()
    closed_classes = []

    class Dependency:
        def close(self):
            closed_classes.append(type(self))

    class Dependent(Dependency):
        def __init__(self):
            runtime.get_service(Dependency)

    runtime.get_service(Dependent)
    runtime.get_service(Service)  # has no `close` method
    runtime.close()
    assert closed_classes == [Dependent, Dependency]


def test_child_inherits_clock_threshold_and_only_services_that_survive_fork():
    parent = Runtime(clock=lambda: 42, slow_step_nanoseconds=7)
    inherited_service = parent.get_service(InheritedService)
    service = parent.get_service(Service)
    child = parent.create_child()
    assert (child.clock(), child.slow_step_nanoseconds) == (42, 7)
    assert child.find_service(InheritedService) is inherited_service
    assert child.get_service(Service) is not service
    assert parent.get_service(Service) is service


def test_child_prevents_garbage_collection_of_parent_services():
    parent = Runtime()
    service_reference = weakref.ref(parent.get_service(Service))
    child = parent.create_child()
    del parent
    assert child.find_service(Service) is None
    assert service_reference() is not None
