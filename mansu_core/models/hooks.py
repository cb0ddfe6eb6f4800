"""Short-lived taps on a module's input or output."""

from collections.abc import Callable
from contextlib import ExitStack

from torch import Tensor, nn

Tap = Callable[[Tensor], Tensor | None]


def on_input(stack: ExitStack, module: nn.Module, tap: Tap) -> None:
    """Until `stack` closes, `tap` sees the module's first argument, and replaces it by returning a tensor."""

    def hook(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        replacement = tap(args[0])
        return None if replacement is None else (replacement, *args[1:])

    stack.callback(module.register_forward_pre_hook(hook).remove)


def on_output(stack: ExitStack, module: nn.Module, tap: Tap) -> None:
    stack.callback(module.register_forward_hook(lambda _module, _args, output: tap(output)).remove)


def instead(stack: ExitStack, module: nn.Module, forward: Callable[..., Tensor]) -> None:
    """Until `stack` closes, `forward` stands in for the module's own."""
    own = vars(module).get("forward")
    module.forward = forward
    stack.callback(lambda: setattr(module, "forward", own) if own else delattr(module, "forward"))
