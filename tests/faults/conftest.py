"""Faults against real processes. `make faults` runs the long forms and prints their figures."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest


@pytest.fixture
def long(request):
    return request.config.getoption("--long")


@pytest.fixture
def repeating():
    """Repeats each function on a thread of its own during a block, and raises what they raise."""

    @contextmanager
    def start(*functions):
        stop = threading.Event()

        def repeat(function):
            while not stop.is_set():
                function()

        with ThreadPoolExecutor(len(functions)) as pool:
            runs = [pool.submit(repeat, function) for function in functions]
            try:
                yield
            finally:
                stop.set()
        for run in runs:
            run.result()

    return start
