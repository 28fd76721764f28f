"""NEON's and Hexagon's largest kernels at a user's level of optimization. test_builds.py has the
Cortex-M's."""

import pytest

from runtime_tests.backends.firmware.builds import CLANG
from runtime_tests.backends.firmware.devices import NEON_VARIANTS, require
from runtime_tests.backends.firmware.test_sweep import sweeps_of


@pytest.mark.slow
@pytest.mark.parametrize("level", ["-O0", "-Os"])
@pytest.mark.parametrize("target", ["neon", *NEON_VARIANTS, "hexagon"])
def test_layers_build_without_warnings_and_match_the_reference(target, level):
    require(target)
    floats = ["float_conv"] * (target != "hexagon")
    floats += ["float_attention", "float_recurrent"] * (target == "neon")
    (sweep,) = sweeps_of(["conv", "matmul", *floats], target, thinning=12)
    sweep.check(f"{CLANG} {level} -Wall -Wextra -Werror", checked=False)
