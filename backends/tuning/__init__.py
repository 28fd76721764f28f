"""One file for each instruction set: the weight layouts that it wants, and which of its kernels
takes a call in firmware."""
