from unittest.mock import patch

import pytest

from stagewise.backends.targets import TARGETS, resolve_target


@pytest.fixture(scope="module")
def at_most_avx2():
    """On a CPU with a later x86 set, a runtime without those, so that AVX2's kernels run."""
    avx2 = TARGETS["avx2"]
    later = [name for name, each in TARGETS.items() if each.folder == avx2.folder and each != avx2]
    with patch.dict(TARGETS):
        if resolve_target("host").name in later:
            for name in later:
                del TARGETS[name]
        yield
