"""The zoo: each model's file, how a user compiles it, and what it is measured on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor

from stagewise.tools.zoo import inputs


@dataclass(frozen=True)
class Model:
    file: str
    samples: Callable[[inputs.Files], Tensor]
    #: For a file that is not quantized.
    scheme: str | None = None
    state: Mapping[Any, Any] = field(default_factory=dict)
    #: The first input's, where the file leaves it open.
    shape: tuple[int, ...] | None = None
    constants: Mapping[str, int] = field(default_factory=dict)
    #: Its first output has scores: of each class, or of one that is there above a half.
    classifies: bool = True


def _photographs(side: int, span: tuple[float, float], layout: str = "HWC") -> Any:
    return partial(inputs.photographs, size=(side, side), span=span, layout=layout)


_GTCRN_STATE = {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")}

MODELS = {
    "kws": Model("kws_int8.tflite", inputs.cepstra),
    "resnet8": Model("resnet8_int8.tflite", _photographs(32, (0, 255))),
    "vww": Model("vww_int8.tflite", _photographs(96, (0, 1))),
    "ad": Model("ad_int8.tflite", inputs.log_mels, classifies=False),
    "streaming_wake_word": Model(
        "str_ww_ref_model.tflite",
        partial(inputs.stored, name="calibration_samples.npz", array="specs"),
    ),
    "micro_speech": Model("micro_speech_quantized.tflite", inputs.spectrograms),
    "person_detect": Model("person_detect.tflite", _photographs(96, (-1, 1), "HW")),
    "okay_nabu": Model("okay_nabu.tflite", partial(inputs.wake_word, clip="okay_nabu_1.wav")),
    "alexa": Model("alexa.tflite", partial(inputs.wake_word, clip="alexa_1.wav")),
    "dtln_int8": Model("dtln_noise_suppression.tflite", inputs.magnitudes, classifies=False),
    "dtln_tflite": Model(
        "model_quant_1.tflite", inputs.magnitudes, "int16x8", {1: 1}, classifies=False
    ),
    "dtln_onnx": Model("model_1.onnx", inputs.magnitudes, "int16x8", {1: 1}, classifies=False),
    "gtcrn": Model(
        "gtcrn_simple.onnx", inputs.complex_spectra, "int16", _GTCRN_STATE, classifies=False
    ),
    "silero_onnx": Model(
        "silero_vad_16k_op15.onnx",
        partial(inputs.chunks, size=576),
        "int16x8",
        {"state": "stateN"},
        shape=(1, 576),
        constants={"sr": 16000},
    ),
    "silero_jit": Model(
        "silero_vad.jit",
        partial(inputs.chunks, size=512),
        "int16x8",
        shape=(1, 512),
        constants={"sr": 16000},
    ),
    "ultraface": Model(
        "version-slim-320_without_postprocessing.onnx",
        partial(inputs.photographs, size=(240, 320), span=(-127 / 128, 1), layout="CHW"),
        "int8",
    ),
}
