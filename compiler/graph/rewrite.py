"""The one driver that runs every stage's rewrites and keeps each value's origin."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from stagewise.backends.ops import op_of
from stagewise.backends.ops.declaration import Form
from stagewise.backends.support import torch_private
from stagewise.backends.support.errors import CompileError, StagewiseError, first_line
from stagewise.compiler.graph.meta import has_value, inherit_layer, meta, module_meta
from stagewise.compiler.graph.modules import fake_mode_of
from stagewise.compiler.graph.nodes import attribute, forget_dependencies, op_name, value_of
from stagewise.compiler.graph.origin import Origin, has_origin, origin_of, set_origin
from stagewise.compiler.graph.state import is_state

_OPTIONAL: set[str] = set()


class Editor:
    """Adds nodes just before the one being visited, in its layer and with their fake values."""

    def __init__(self, module: GraphModule, settings: Any = None) -> None:
        self.module = module
        self.graph = module.graph
        #: The stage's own options, for its rewrites.
        self.settings = settings
        #: For rewrites that carry something from one node to the next.
        self.memory: dict[Any, Any] = {}
        self.training = module_meta(module).training
        self.visiting = self.graph.output_node()
        self._fake_mode = fake_mode_of(self.graph)
        self._added: set[Node] = set()
        self._names: Counter[str] = Counter()

    def visit(self, node: Node) -> None:
        self.visiting = node
        self._added.clear()

    def visit_start(self) -> None:
        """Add nodes right after the inputs."""
        self.visit(next(node for node in self.graph.nodes if node.op != "placeholder"))

    def has_added(self, node: Node) -> bool:
        """Since it came to the node that it is visiting."""
        return node in self._added

    def call(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
        """Call an op. Real tensors among its arguments become constants."""
        args, kwargs = map_aggregate((args, kwargs), self._as_argument)
        node = self.add("call_function", target, args, kwargs)
        self.infer(node)
        return node

    def call_in_order(self, target: Any, values: Iterable[Any]) -> Node:
        """Call an op with values in its schema's order, as export would write the call."""
        pairs = list(zip(torch_private.schema(target).arguments, values, strict=False))
        kwargs = {p.name: value for p, value in pairs if p.kwarg_only and value != p.default_value}
        return self.call(target, *(value for p, value in pairs if not p.kwarg_only), **kwargs)

    def call_form(self, form: Form, arguments: Mapping[str, Any]) -> Node:
        values = [self._as_argument(arguments[p.name], p.name) for p in form.parameters]
        return self.call(form.overload, *values)

    def constant(self, tensor: Tensor, name: str = "constant") -> Node:
        name = self._free_name(name)
        self.module.register_buffer(name, tensor.detach().contiguous())
        node = self.add("get_attr", name)
        self.infer(node)
        return node

    def submodule(self, module: nn.Module, name: str) -> str:
        name = self._free_name(name)
        self.module.add_module(name, module)
        return name

    def add(self, op: str, target: Any, args: Any = (), kwargs: Any = None) -> Node:
        """A node with no fake value yet."""
        with self.graph.inserting_before(self.visiting):
            node = self.graph.create_node(op, target, tuple(args), dict(kwargs or {}))
        inherit_layer(node, self.visiting)
        set_origin(node, origin_of(self.visiting).unnamed)
        self._added.add(node)
        return node

    def fake(self, tensor: Tensor) -> Tensor:
        return torch_private.fake_like(self._fake_mode, tensor)

    def infer(self, node: Node) -> None:
        """Compute a node's fake value from those of its arguments."""
        if node.op == "get_attr":
            if isinstance(tensor := attribute(node), Tensor):
                meta(node).val = self.fake(tensor)
        elif callable(node.target):
            args, kwargs = map_arg((node.args, node.kwargs), value_of)
            meta(node).val = self._fake_result(node.target, args, kwargs)

    def replace(self, old: Node, new: Any) -> None:
        """Use `new`, a node or a number, wherever `old` was used."""
        if not isinstance(new, Node):
            for user in list(old.users):
                user.args, user.kwargs = map_arg(
                    (user.args, user.kwargs), lambda node: new if node is old else node
                )
            return
        if new in self._added:
            set_origin(new, origin_of(new).holding(origin_of(old)))
        old.replace_all_uses_with(new, delete_user_cb=lambda user: user is not new)

    def replace_items(self, old: Node, items: Any) -> bool:
        """For an op with several results: use `items[n]` wherever its result `n` was used."""
        for user in list(old.users):
            assert user.target is operator.getitem
            self.replace(user, items[user.args[1]])
            self.erase_unused(user)
        return True

    def erase_unused(self, node: Node) -> None:
        """Erase a node that nothing uses, and then whatever only it used."""
        stack = [node]
        while stack:
            node = stack.pop()
            if (
                not node.users
                and not torch_private.is_erased(node)
                and node.op not in ("placeholder", "output")
                and not is_state(node)
            ):
                stack += node.all_input_nodes
                self.graph.erase_node(node)

    def _fake_result(self, op: Any, args: Any, kwargs: Any) -> Any:
        namespace = getattr(op, "namespace", None)
        if namespace == "quantized_decomposed" or (namespace == "stagewise" and op_of(op)):
            result = torch_private.inferred_on_meta(self._fake_mode, op, args, kwargs)
            if result is not None:
                return result
        with torch_private.inferring_shapes(self._fake_mode):
            return op(*args, **kwargs)

    def _as_argument(self, value: Any, name: str = "constant") -> Any:
        return self.constant(value, name) if isinstance(value, Tensor) else value

    def _free_name(self, stem: str) -> str:
        while hasattr(self.module, name := f"{stem}_{self._names[stem]}"):
            self._names[stem] += 1
        return name


#: Returns None if it does not apply, a node to use in place of the visited one, or True when it
#: has made its edits itself.
Rule = Callable[[Node, Editor], Node | bool | None]


@dataclass(frozen=True)
class Rewrite:
    name: str
    rule: Rule
    #: The targets of the nodes that it visits; None for every node.
    targets: Collection[Any] | None
    optional: bool


def rewrite(*targets: Any, optional: bool = False) -> Callable[[Rule], Rewrite]:
    """Declare a rewrite, named after its function. `skip` can leave out an optional one."""

    def declare(rule: Rule) -> Rewrite:
        if optional:
            _OPTIONAL.add(rule.__name__)
        return Rewrite(rule.__name__, rule, frozenset(targets) or None, optional)

    return declare


def optional_rewrite(name: str) -> str:
    """Declare a name for `skip` whose work is no rewrite of the graph."""
    _OPTIONAL.add(name)
    return name


def check_skip(stage: str, skip: Collection[str]) -> frozenset[str]:
    """Any stage's names are accepted, so that one set can be passed to all of them."""
    if isinstance(skip, str) or not isinstance(skip, Iterable):
        example = skip if isinstance(skip, str) else min(_OPTIONAL)
        raise CompileError(stage, f"skip must be a set of names, such as {{{example!r}}}.")
    names = frozenset(skip)
    if unknown := sorted(map(repr, names - _OPTIONAL)):
        raise CompileError(
            stage,
            f"skip has {', '.join(unknown)}, but the optional rewrites are: "
            f"{', '.join(sorted(_OPTIONAL))}.",
        )
    return names


def run_rewrites(
    stage: str,
    module: GraphModule,
    rewrites: Iterable[Rewrite],
    skip: Collection[str] = (),
    settings: Any = None,
) -> Counter[str]:
    """Run each rewrite over the graph in turn, in place. Returns how often each fired."""
    editor, fired = Editor(module, settings), Counter[str]()
    _complete(editor)
    for each in rewrites:
        if each.name in skip:
            continue
        for node in list(module.graph.nodes):
            if not torch_private.is_erased(node) and (
                each.targets is None or node.target in each.targets
            ):
                fired[each.name] += _apply(stage, each, node, editor)
        forget_dependencies()
    module.graph.eliminate_dead_code()
    module.graph.lint()
    module.recompile()
    module_meta(module).applied |= _OPTIONAL & set(+fired)
    return +fired


def _apply(stage: str, each: Rewrite, node: Node, editor: Editor) -> bool:
    editor.visit(node)
    try:
        result = each.rule(node, editor)
    except (StagewiseError, Warning):
        raise
    except Exception as error:
        advice = f" Pass skip={{{each.name!r}}} to leave it out." if each.optional else ""
        raise CompileError(
            stage,
            f"the rewrite {each.name} failed on {op_name(node)} {origin_of(node)} "
            f"({first_line(error)}).{advice}",
        ) from error
    if isinstance(result, Node):
        editor.replace(node, result)
    if result:
        editor.erase_unused(node)
    return bool(result)


def _complete(editor: Editor) -> None:
    """Give an origin and a fake value to the nodes that torch or torchao made."""
    for node in editor.graph.nodes:
        if not has_origin(node):
            # An observer, or a quantize or dequantize, holds the value that it reads.
            is_copy = not has_value(node) and node.all_input_nodes and node.op != "output"
            origin: Origin = origin_of(node.all_input_nodes[0] if is_copy else node)
            set_origin(node, origin)
        if not has_value(node):
            if node.op == "call_module":
                meta(node).val = value_of(node.args[0])
            elif node.op == "get_attr" or all(map(has_value, node.all_input_nodes)):
                editor.infer(node)
