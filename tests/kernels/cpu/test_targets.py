"""The agreement tests on other vector widths, and with guard pages around every array."""

import os

import pytest

from tests.problems import python

TARGETS = {
    "host": ("target.REGISTER_BYTES >= 16", {}),
    "generic": ("target.REGISTER_BYTES == 16", {"NUMBA_CPU_NAME": "generic"}),
    # LLVM splits vectors that are too wide for the host, so AVX-512's tiles run anywhere.
    "512 bits": ("vars(target).update(REGISTER_BYTES=64, REGISTERS=32) is None", {}),
}


@pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")
@pytest.mark.parametrize("name", TARGETS)
def test_agreement_under_guard(name):
    condition, environment = TARGETS[name]
    script = f"""
        import pytest
        from numbann.kernels.cpu.vector import target
        assert {condition}
        tests = ["tests/agreement", "tests/kernels/cpu/test_paths.py"]
        options = ["-qx", "-p", "tests.guards", "-p", "no:cacheprovider"]
        raise SystemExit(pytest.main([*options, *tests]))
    """
    assert " passed" in python("-c", script, **environment)
