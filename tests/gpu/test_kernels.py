"""Every path of the GPU schedule gives NumPy's answer."""

import pytest
from gpu_cases import CASES, check_case

import numfuse as nf


@pytest.mark.parametrize("name", CASES)
def test_case(name, gpu):
    function, *arguments = CASES[name]
    check_case(nf.jit(function, device=gpu, strict=True), function, arguments)
