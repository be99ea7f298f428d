"""`gpu` is each real backend, and the CUDA backend on a test double of its driver."""

import contextlib
from unittest import mock

import pytest

import numfuse as nf
from numfuse.backends.gpu import discovery


class Installation:
    """A double of the CUDA driver, with the devices that have been opened on it."""

    def __init__(self, **options):
        pytest.importorskip("cuda.bindings.driver")
        from cuda_double import CudaDouble

        self.driver, self.opened = CudaDouble(**options), {}

    @contextlib.contextmanager
    def installed(self):
        from numfuse.backends.cuda import api, driver, finder, neighbours

        survey = discovery.survey
        with contextlib.ExitStack() as stack:
            for module in (api, driver, finder, neighbours):
                stack.enter_context(mock.patch.object(module, "cu", self.driver))
            others = {name: gpu for name, gpu in discovery.opened.items() if gpu.name.startswith("vulkan")}
            stack.enter_context(mock.patch.dict(discovery.opened, others | self.opened, clear=True))
            uncached = lambda backend: (survey.__wrapped__ if backend == "cuda" else survey)(backend)  # noqa: E731
            stack.enter_context(mock.patch.object(discovery, "survey", uncached))
            stack.enter_context(mock.patch("numfuse.backends.disk_cache.read", lambda key: None))
            try:
                yield self.driver
                nf.synchronize()
            finally:
                self.opened = {n: gpu for n, gpu in discovery.opened.items() if gpu.name.startswith("cuda")}
                others = {n: gpu for n, gpu in discovery.opened.items() if n not in self.opened}
                stack.close()
                discovery.opened.update(others)


@pytest.fixture(scope="session")
def _lasting_double():
    return Installation()


@pytest.fixture(params=["vulkan", "cuda", "cuda-double"])
def gpu(request, use_gpu):
    if request.param == "cuda-double":
        with request.getfixturevalue("_lasting_double").installed():
            yield "cuda"
    else:
        yield use_gpu(request.param)


@pytest.fixture
def new_double(use_gpu):
    """Installs a double on which nothing has run yet, and gives it."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.close() or stack.enter_context(Installation(**options).installed())
