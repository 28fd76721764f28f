"""What each scheme asks of a layer."""

from dataclasses import dataclass

from stagewise.backends.support.arithmetic import FP16_WEIGHTS, INT8_WEIGHTS, WeightType


@dataclass(frozen=True)
class Scheme:
    #: The width of activations; 0 leaves them float32.
    bits: int
    #: None leaves them float32.
    weights: WeightType | None

    @property
    def name(self) -> str:
        return next(name for name, scheme in SCHEMES.items() if scheme == self)


SCHEMES = {
    "int8": Scheme(8, INT8_WEIGHTS),
    "int8_per_tensor": Scheme(8, WeightType(8, per_channel=False)),
    "int16x8": Scheme(16, INT8_WEIGHTS),
    "int16": Scheme(16, WeightType(16)),
    "int8_dynamic": Scheme(0, INT8_WEIGHTS),
    "fp16_dynamic": Scheme(0, FP16_WEIGHTS),
    "float": Scheme(0, None),
}


def is_static_scheme(name: str) -> bool:
    """Whether its activations are integers."""
    return bool(SCHEMES[name].bits)
