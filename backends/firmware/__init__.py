"""A `.pte` as freestanding C, and that C run under QEMU."""
