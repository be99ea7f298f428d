"""NumPy functions as PyTorch autograd functions. Importing this module needs PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from numfuse.arrays.interop.tensors import library_among
from numfuse.tracing.jit import Jitted, jit
from numfuse.tracing.transforms import again, vjp

Places = tuple[int, ...]


def function(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, a function of NumPy arrays, as a fused function of tensors that PyTorch can differentiate.

    It returns a tensor or a tuple of them. Only the arguments are saved for the backward pass, which computes
    again what it needs, so `f` must give the same result each time, and change nothing but the running
    statistics of `batch_norm`, which move once.
    """
    jitted = f if isinstance(f, Jitted) else jit(f)

    @functools.cache
    def fused(names: tuple[str, ...]) -> _Fused:
        return _Fused(_without_keywords(jitted, names) if names else jitted)

    @functools.wraps(f, updated=())
    def apply(*args: Any, **kwargs: Any) -> Any:
        return _Function.apply(fused(tuple(kwargs)), *args, *kwargs.values())

    return apply


class _Fused:
    """A function of positional arguments, with its pullbacks."""

    def __init__(self, jitted: Jitted[..., Any]) -> None:
        self.forward = jitted
        self._pullbacks: dict[tuple[Places, Places], _Fused] = {}

    def pullback(self, inputs: Places, outputs: Places) -> _Fused:
        """From the arguments and the cotangents of `outputs` to the cotangents of `inputs`."""
        if (inputs, outputs) not in self._pullbacks:
            self._pullbacks[inputs, outputs] = _Fused(_pulling_back(self.forward, inputs, outputs))
        return self._pullbacks[inputs, outputs]


def _like(jitted: Jitted[..., Any], function: Callable[..., Any]) -> Jitted[..., Any]:
    wrapper = jit(function, device=jitted.device, strict=jitted.strict)
    wrapper.package = jitted.package  # whose code is traced even if it is installed
    return wrapper


def _without_keywords(jitted: Jitted[..., Any], names: tuple[str, ...]) -> Jitted[..., Any]:
    def positional(*args: Any) -> Any:
        return jitted(*args[: -len(names)], **dict(zip(names, args[-len(names) :])))

    return _like(jitted, positional)


def _pulling_back(jitted: Jitted[..., Any], inputs: Places, outputs: Places) -> Jitted[..., Any]:
    rerun = again(jitted, "numfuse.torch.function")

    def pull_back(*given: Any) -> tuple[Any, ...]:
        args, cotangents = given[: -len(outputs)], given[-len(outputs) :]

        def chosen(*values: Any) -> tuple[Any, ...]:
            results = _as_tuple(rerun(*_replaced(args, inputs, values)))
            return tuple(results[place] for place in outputs)

        # PyTorch's complex gradients are the conjugates of ours.
        pull = vjp(chosen, *[args[place] for place in inputs])[1]
        return tuple(np.conj(each) for each in pull(tuple(np.conj(each) for each in cotangents)))

    return _like(jitted, pull_back)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _replaced(values: Sequence[Any], places: Places, new: Sequence[Any]) -> list[Any]:
    changes = dict(zip(places, new))
    return [changes.get(place, value) for place, value in enumerate(values)]


def _detached_from(result: Any, tensors: Sequence[Any]) -> Any:
    """Autograd takes a result to be new memory, and would miss a write to an argument through a view."""
    if isinstance(result, torch.Tensor):
        for storage in (tensor.untyped_storage() for tensor in tensors):
            if 0 <= result.data_ptr() - storage.data_ptr() < storage.nbytes():
                return result.clone()
    return result


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, fused: _Fused, *args: Any) -> Any:
        if any(isinstance(arg, list | tuple | dict) and library_among((arg,), {}) for arg in args):
            raise TypeError("numfuse.torch.function: pass each tensor as an argument, not in a container")
        places = tuple(place for place, arg in enumerate(args) if isinstance(arg, torch.Tensor))
        context.save_for_backward(*[args[place] for place in places])
        context.set_materialize_grads(False)
        context.fused, context.places = fused, places
        context.others = _replaced(args, places, [None] * len(places))
        result = fused.forward(*args)
        if isinstance(result, list | dict):
            raise TypeError(
                f"numfuse.torch.function: return arrays in a tuple, not a {type(result).__name__}"
            )
        results = tuple(_detached_from(each, [args[place] for place in places]) for each in _as_tuple(result))
        return results if isinstance(result, tuple) else results[0]

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        args = _replaced(context.others, context.places, context.saved_tensors)
        inputs = tuple(place for place, needed in enumerate(context.needs_input_grad[1:]) if needed)
        outputs = tuple(place for place, cotangent in enumerate(cotangents) if cotangent is not None)
        gradients = []
        if outputs:  # through `apply`, so that it can be differentiated in turn
            given = [cotangents[place] for place in outputs]
            gradients = _Function.apply(context.fused.pullback(inputs, outputs), *args, *given)
        return None, *_replaced([None] * len(args), inputs, gradients)
