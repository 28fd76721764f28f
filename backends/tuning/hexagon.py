"""HVX, with vectors of 128 bytes."""

from stagewise.backends.tuning._declaration import Kernel, Layer, Layout


def layout(layer: Layer) -> Layout:
    return Layout()


KERNELS: tuple[Kernel, ...] = ()
