"""AVX2, which runs on hosts only: there each kernel's own plan says which calls it takes."""

from stagewise.backends.tuning._declaration import Layer, Layout, smallest_block


def layout(layer: Layer) -> Layout:
    return Layout(smallest_block((8, 16), layer.channels), depth=2)
