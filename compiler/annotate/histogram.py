"""Equal bins from `-2**exponent` to `2**exponent`. `torch.histc` takes four times as long."""

import numpy as np
import torch
from torch import Tensor

BINS = 4096
_MIDDLE = BINS // 2


def bin_centres(exponent: int) -> np.ndarray:
    return (np.arange(-_MIDDLE, _MIDDLE) + 0.5) * (2.0**exponent / _MIDDLE)


def count_bins(x: Tensor, exponent: int) -> np.ndarray:
    """How many non-zero values each bin has. All must lie within the bins."""
    values = (x if x.dtype == torch.float64 else x.float()).numpy(force=True).ravel("K")
    positions = values * (_MIDDLE * 2.0**-exponent)
    positions += _MIDDLE
    # numpy would first widen the bins to 64 bits.
    counts = torch.from_numpy(positions.astype(np.int16)).bincount(minlength=BINS + 1).numpy()
    # The sum can round up to the last bin's end.
    counts[BINS - 1] += counts[BINS]
    counts[_MIDDLE] -= np.count_nonzero(values == 0)
    return counts[:BINS]
