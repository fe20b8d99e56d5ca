"""A stock block as two kernels: all that comes before its attention, and all that comes after.

Both are traced from the block's own forward. Its weights are their inputs, so like blocks share them.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from harness.engine.attention import Attend, Rule, attending
from harness.engine.compiled.kernels import Input, Kernel, compile_kernel
from harness.engine.linear import onednn_weight

# The compiler takes oneDNN's linear layer only with constant weights, but leaves an unknown operator alone.
# No Python function may stand between the two, or Ctrl-C would be raised inside a kernel, as its failure.
_OPERATORS = torch.library.Library("steerboard", "FRAGMENT")
_OPERATORS.define("linear(Tensor X, Tensor W, Tensor? B) -> Tensor")
torch.library.register_fake("steerboard::linear", lambda X, W, B: X.new_empty(*X.shape[:-1], len(W)))
if torch.backends.mkldnn.is_available():
    _onednn = partial(torch.ops.mkldnn._linear_pointwise.default.op, attr="none", scalars=[], algorithm="")
    _OPERATORS.impl("linear", _onednn, "CompositeExplicitAutograd")


class _Attending(Exception):
    """Leaves the block with its queries, keys and values."""


def can_halve(block: nn.Module) -> bool:
    """Only code as it comes, and with no matrix outside the linear layers, as experts have."""
    for part in block.modules():
        if not type(part).__module__.startswith(("torch.", "transformers.")) or "forward" in vars(part):
            return False
        if type(part) is not nn.Linear and any(weight.ndim > 1 for weight in part.parameters(recurse=False)):
            return False
    return True


class Halves:
    """Stands in for `stock`, the forward of `block`. `traced` is a shadow of the block, for its use alone."""

    def __init__(self, block: nn.Module, stock: Any, traced: nn.Module) -> None:
        self.stock, self.traced, self.parts = stock, traced, list(block.modules())[1:]
        self.names = [name for name, _ in (*block.named_parameters(), *block.named_buffers())]
        self.weights = [_operand(block, name) for name in self.names]
        self.kernels: tuple[Kernel, Kernel] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(part._forward_hooks or part._forward_pre_hooks for part in self.parts):  # as for an edit
            return self.stock(*args, **kwargs)
        before, after = self.kernels = self.kernels or self._compile(args, kwargs)
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        attended = attending.get()(self.rule, *before([*given, *self.weights]))
        return after([attended, *given, *self.weights])[0]

    def _compile(self, args: Any, kwargs: Any) -> tuple[Kernel, Kernel]:
        leaves, self.tree = tree_flatten((args, kwargs))
        self.constants = {n: leaf for n, leaf in enumerate(leaves) if not isinstance(leaf, Tensor)}
        given = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if any(one.shape[:2] != given[0].shape[:2] for one in given):
            raise ValueError("a block takes a tensor that is not one for each token")
        weights = [_tensor(self.traced, name) for name in self.names]
        inputs: list[Input] = [((1, "tokens", *one.shape[2:]), one.dtype) for one in given]
        inputs += weights
        self.rule, query, _, value = self._until_attention(*given, *weights)
        attended = (("tokens", *query.shape[1:-1], value.shape[-1]), value.dtype)
        return compile_kernel(self._before, inputs), compile_kernel(self._after, [attended, *inputs])

    def _before(self, *tensors: Tensor) -> list[Tensor]:
        return [states.contiguous() for states in self._until_attention(*tensors)[1:]]

    def _after(self, attended: Tensor, *tensors: Tensor) -> list[Tensor]:
        """The compiler drops the queries, keys and values, which nothing uses."""
        return [self._run(lambda *_: attended, tensors).contiguous()]

    def _until_attention(self, *tensors: Tensor) -> tuple[Rule, Tensor, Tensor, Tensor]:
        def leave(*arguments: Any) -> Tensor:
            raise _Attending(*arguments)

        try:
            self._run(leave, tensors)
        except _Attending as reached:
            return reached.args
        raise ValueError("a block does not attend")

    def _run(self, attend: Attend, tensors: tuple[Tensor, ...]) -> Tensor:
        """The traced block, on the tensors of its arguments and then its weights."""
        rest = iter(tensors)
        leaves = [
            self.constants[n] if n in self.constants else next(rest) for n in range(self.tree.num_leaves)
        ]
        for name, weight in zip(self.names, rest, strict=True):
            owner, _, last = name.rpartition(".")
            vars(self.traced.get_submodule(owner))[last] = weight  # found before the parameter of that name
        for part in self.traced.modules():
            if type(part) is nn.Linear:
                vars(part)["forward"] = partial(torch.ops.steerboard.linear, W=part.weight, B=part.bias)
        args, kwargs = tree_unflatten(leaves, self.tree)
        previous = attending.set(attend)
        try:
            return self.traced.forward(*args, **kwargs)
        finally:
            attending.reset(previous)


def _tensor(block: nn.Module, name: str) -> Tensor:
    owner, _, last = name.rpartition(".")
    return getattr(block.get_submodule(owner), last)


def _operand(block: nn.Module, name: str) -> Tensor:
    """A kernel hands a linear layer's weight on to oneDNN unread, so that may be a packed one."""
    owner, _, last = name.rpartition(".")
    part = block.get_submodule(owner)
    if type(part) is nn.Linear and last == "weight":
        return onednn_weight(part)
    return _tensor(block, name)
