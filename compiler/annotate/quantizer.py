"""Stagewise's PT2E quantizer: a generic driver over the ops' declarations."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from torch import nn
from torch.fx import GraphModule
from torchao.quantization.pt2e import quantizer as pt2e

from stagewise.backends.support.errors import CompileError
from stagewise.compiler.annotate.given import keep_given
from stagewise.compiler.annotate.overrides import Key, assign_schemes, show_key
from stagewise.compiler.annotate.selection import select
from stagewise.compiler.annotate.specs import annotate_op, annotate_state
from stagewise.compiler.graph.meta import meta, module_meta
from stagewise.compiler.graph.origin import qualified_name
from stagewise.compiler.graph.schemes import SCHEMES


class Quantizer(pt2e.Quantizer):
    """Gives each layer a scheme: `scheme`, unless a key of `overrides` matches it.

    A key is a module path, a glob over paths, or a module type, and covers all that runs inside
    a module that it matches. The innermost match wins; for one module a path beats a glob, and a
    glob a type.
    """

    def __init__(self, scheme: str = "int8", overrides: Mapping[Any, str] | None = None) -> None:
        super().__init__()
        if overrides is not None and not isinstance(overrides, Mapping):
            raise CompileError("annotate", "overrides must map module paths or types to schemes.")
        self._scheme, self._overrides = scheme, dict(overrides or {})
        #: If a shorthand made it to reach a floor: the one that was asked for.
        self.widened_from: Quantizer | None = None
        for name in (scheme, *self._overrides.values()):
            if not isinstance(name, str) or name not in SCHEMES:
                raise CompileError(
                    "annotate", f"unknown scheme {name!r}. Choose from: {', '.join(SCHEMES)}."
                )
        for key in self._overrides:
            if not isinstance(key, str) and not (
                isinstance(key, type) and issubclass(key, nn.Module)
            ):
                raise CompileError(
                    "annotate",
                    f"the override {key!r} is not a module path, a glob or a module type.",
                )

    @property
    def scheme(self) -> str:
        return self._scheme

    @property
    def overrides(self) -> Mapping[Key, str]:
        return MappingProxyType(self._overrides)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Quantizer):
            return NotImplemented
        return self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Any, ...]:
        """Types count by name, as in matching, so that a saved stage's quantizer is equal."""
        keys = (key if isinstance(key, str) else (qualified_name(key),) for key in self._overrides)
        return self._scheme, frozenset(zip(keys, self._overrides.values(), strict=True))

    def __repr__(self) -> str:
        entries = ", ".join(
            f"{show_key(key)}: {scheme!r}" for key, scheme in self._overrides.items()
        )
        return f"Quantizer({self._scheme!r}{f', overrides={{{entries}}}' if entries else ''})"

    def to_data(self) -> dict[str, Any]:
        overrides = [
            [key if isinstance(key, str) else [key.__module__, key.__qualname__], scheme]
            for key, scheme in self._overrides.items()
        ]
        earlier = {"widened_from": self.widened_from.to_data()} if self.widened_from else {}
        return {"scheme": self._scheme, "overrides": overrides, **earlier}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Quantizer":
        """A type comes back as an empty class of the same name, so that nothing is imported."""

        def key(saved: Any) -> Key:
            if isinstance(saved, str):
                return saved
            names = {"__module__": saved[0], "__qualname__": saved[1]}
            return type(saved[1].rpartition(".")[2], (nn.Module,), names)

        result = cls(data["scheme"], {key(saved): scheme for saved, scheme in data["overrides"]})
        result.widened_from = data.get("widened_from") and cls.from_data(data["widened_from"])
        return result

    def annotate(self, model: GraphModule) -> GraphModule:
        names = keep_given(model, assign_schemes(model, self._scheme, self._overrides))
        schemes = {node: SCHEMES[name] for node, name in names.items()}
        for node, scheme in schemes.items():
            meta(node).scheme = scheme
        training = module_meta(model).training
        selected = select(model.graph, schemes)
        for each in selected:
            annotate_op(each, schemes[each.pattern.node], training)
        annotate_state(model, [each for each in selected if not each.pattern.op.keeps_float])
        return model

    def validate(self, model: GraphModule) -> None:
        """`fuse` reports whatever stayed float."""
