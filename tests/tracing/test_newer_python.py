"""On a Python that is newer than the rewriter knows, functions run plainly."""

import subprocess
import sys

PROGRAM = """
import sys, warnings
import llvmlite.binding, numpy as np, platformdirs, psutil, pytest

sys.version_info = (3, 99, 0, "final", 0)
sys.modules["bytecode"] = None  # it fails to import where an opcode is missing
import numfuse as nf

x = np.arange(40_000.0)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for function in (lambda x: [x * k for k in (1, 2)], lambda x: [x + 1]):
        jitted = nf.jit(function)
        for _ in range(2):
            assert np.array_equal(jitted(x), function(x))
        assert jitted.cache_info().compiles == 0
(warning,) = caught
assert "Python 3.99" in str(warning.message) and warning.filename == "<string>"

report = nf.explain(np.sum, x)
assert report.mode == "numpy" and "Python 3.99" in report.reason
with pytest.raises(nf.StrictError, match="Python 3.99"):
    nf.jit(np.sum, strict=True)(x)
for transform in (nf.grad, nf.vmap):
    with pytest.raises(nf.TransformError, match="Python 3.99"):
        transform(lambda x: x.sum())(x)
assert float((nf.asarray(x) * 2).sum()) == (x * 2).sum()
"""


def test_functions_run_plainly_and_it_is_said_once():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
