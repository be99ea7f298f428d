"""Checks on whatever a test runs on a GPU: Vulkan's validation layer is silent, and ptxas takes the PTX."""

import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from numfuse.backends.cuda.emitter import ENTRY, emit_ptx, target_for
from numfuse.backends.gpu.device import Gpu
from numfuse.backends.gpu.discovery import BACKENDS, survey
from numfuse.lower.gpu.kernels import lower_for_gpu
from numfuse.schedule.gpu.launches import LibraryProduct, TiledProduct

TARGET = target_for((8, 0))
LAYER = "VK_LAYER_KHRONOS_validation"


def assemble(kernels, architecture="sm_75"):
    """Run ptxas once on several modules."""
    with tempfile.TemporaryDirectory() as folder:
        headers = {}
        for number, text in enumerate(kernels):
            header, entry, body = text.partition(f".visible .entry {ENTRY}")
            headers[header] = headers.get(header, header) + f"{entry}{number}{body}"
        for header, text in headers.items():
            (Path(folder) / "kernels.ptx").write_text(text)
            oldest = header.partition(".target ")[2].split()[0]
            command = ["ptxas", f"-arch={max(architecture, oldest)}", "-O0", "kernels.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


def has_ptx(spec):
    """cuBLAS's kernels are not ours, and another vendor's matrix shapes have no PTX."""
    if isinstance(spec, TiledProduct):
        return spec.tiling.group == 1 or spec.tiling.unit in TARGET.matrices
    return not isinstance(spec, LibraryProduct)


class GpuChecks:
    def __init__(self, folder):
        self._log, self._read = Path(folder) / "validation.log", 0
        self._assembled = set()
        os.environ["VK_LOADER_LAYERS_ENABLE"] = LAYER  # the loader passes over a layer that is not installed
        os.environ["VK_KHRONOS_VALIDATION_LOG_FILENAME"] = str(self._log)
        os.environ["VK_KHRONOS_VALIDATION_DUPLICATE_MESSAGE_LIMIT"] = "0"
        required = os.environ.get("NUMFUSE_REQUIRE_GPU", "0")
        self._required = {"0": [], "1": ["vulkan", LAYER, "ptxas"]}.get(required, required.split(","))

    @functools.cache  # noqa: B019
    def missing(self):
        """What is not installed, and how that shows."""
        reasons = {backend: survey(backend)[1] for backend in BACKENDS}
        reasons[LAYER] = "" if self._log.exists() else "the layer was not loaded"
        reasons["ptxas"] = "" if shutil.which("ptxas") else "it is not on the PATH"
        return {tool: why for tool, why in reasons.items() if why}

    def require(self, backend):
        for tool, why in self.missing().items():
            if tool in self._required:
                pytest.fail(f"NUMFUSE_REQUIRE_GPU asks for {tool}, but {why}", pytrace=False)
        if backend in self.missing():
            pytest.skip(f"no {backend}: {self.missing()[backend]}")
        return backend

    @contextlib.contextmanager
    def watching(self):
        specs, compile_spec = {}, Gpu.compile

        def compile_and_note(gpu, spec):
            if spec not in self._assembled and has_ptx(spec):
                specs[spec] = None
            return compile_spec(gpu, spec)

        with mock.patch.object(Gpu, "compile", compile_and_note):
            yield
        self._assembled.update(specs)
        if self._log.exists():
            messages = self._log.read_bytes()[self._read :]
            self._read += len(messages)
            assert not messages, messages.decode(errors="replace")
        if specs and "ptxas" not in self.missing():
            assemble([emit_ptx(lower_for_gpu(spec, TARGET)).source for spec in specs])
