"""A Hugging Face sentence encoder, with int8 weights and a dynamic batch and length.

Usage: python examples/encoder.py [model name or folder]
"""

import sys

import torch
import transformers
from torch.export import Dim

import stagewise.compiler as sw
from stagewise.tools import sqnr

transformers.logging.disable_progress_bar()
name = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModel.from_pretrained(name).eval()


def encode(*sentences):
    return dict(tokenizer(list(sentences), return_tensors="pt", padding=True))


example = encode("Any sentence serves as the example.")
sizes = {0: Dim("batch", max=8), 1: Dim("length", max=128)}
program = sw.compile(
    model,
    (),
    sw.Quantizer("int8_dynamic"),
    kwargs=example,
    dynamic_shapes=dict.fromkeys(example, sizes),
)
print(program)

tokens = encode("The cat is on the mat.", "Compilers turn one language into another, step by step.")
words = tokens["attention_mask"].bool()
with torch.no_grad():
    expected, actual = (run(**tokens)["last_hidden_state"][words] for run in (model, program))
print(f"Against float: {sqnr(expected, actual):.1f} dB")
