"""The DSP extension of Cortex-M4."""

from stagewise.backends.tuning._declaration import Kernel, Layer, Layout


def layout(layer: Layer) -> Layout:
    return Layout()


KERNELS: tuple[Kernel, ...] = ()
