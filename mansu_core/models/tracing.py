"""Finds a model's `Layout` by following a tensor through one block of a copy that has shapes and no weights."""

from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from mansu_core.models.architectures import Layout, Trunk, unsupported


class Call(NamedTuple):
    name: str
    input: Tensor
    output: Tensor


class _OneBlockError(Exception):
    """Ends the forward pass."""


def skeleton(config: Any) -> Any:
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config)


def decoder_of(hf: Any) -> Any:
    return getattr(hf.base_model, "language_model", hf.base_model)


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"


def _is_norm(module: nn.Module) -> bool:
    return type(module).__name__.endswith("Norm")


def trace_trunk(config: Any) -> Trunk:
    """The blocks are the list of modules that holds the most weights."""
    try:
        decoder = decoder_of(skeleton(config))
    except ValueError:
        raise unsupported(config.model_type, "it is not a causal language model") from None
    modules = dict(decoder.named_modules())
    sizes = {n: sum(p.numel() for p in m.parameters()) for n, m in modules.items() if isinstance(m, nn.ModuleList)}
    if not sizes:
        raise unsupported(config.model_type, "it has no list of blocks")
    blocks = max(sizes, key=sizes.__getitem__)
    norms = [name for name, each in decoder.named_children() if _is_norm(each)]
    return Trunk(
        blocks,
        transposed=any(is_linear(each) and not isinstance(each, nn.Linear) for each in modules.values()),
        embedding=next(name for name, each in modules.items() if each is decoder.get_input_embeddings()),
        last_norm=norms[0] if len(norms) == 1 else "",
    )


def trace_layout(config: Any) -> Layout:
    """A ValueError says what the model has in place of identical blocks, each with attention and one MLP."""
    decoder = decoder_of(skeleton(config).eval())
    children = dict(decoder.named_children())
    name = _only([name for name, each in children.items() if isinstance(each, nn.ModuleList)], "list of blocks")
    block, *others = children[name]
    modules = dict(block.named_modules())
    if any(parameter.ndim > 2 for parameter in children[name].parameters()) or any("expert" in n for n in modules):
        raise ValueError("it has experts or convolutions")
    if any(dict(other.named_modules()).keys() != modules.keys() for other in others):
        raise ValueError("its blocks differ from each other")
    calls = _calls(decoder, block)
    linear = [call.name.partition(".") for call in calls.values() if is_linear(modules[call.name])]
    if len(parts := list(dict.fromkeys(part for part, _, _ in linear))) != 2 or not all(own for _, _, own in linear):
        raise ValueError("a block is not one attention module and one MLP")
    attention, mlp = (calls[part] for part in parts)
    *attention_in, attention_out = (f"{part}.{own}" for part, _, own in linear if part == attention.name)
    norms = [call for call in calls.values() if "." not in call.name and _is_norm(modules[call.name])]
    before = next((norm for norm in norms if norm.output is mlp.input), None)
    embedding = decoder.get_input_embeddings()
    return Layout(
        blocks=name,
        attention_in=tuple(attention_in),
        attention_out=attention_out,
        mlp=mlp.name,
        mlp_matrices=tuple(own for part, _, own in linear if part == mlp.name),
        mlp_norm=before.name if before else None,
        shared_norm=bool(before) and mlp.input is attention.input,
        parallel=(before or mlp).input is calls[""].input,
        attention_post_norm=next((norm.name for norm in norms if norm.input is attention.output), None),
        mlp_post_norm=next((norm.name for norm in norms if norm.input is mlp.output), None),
        transposed=not isinstance(modules[attention_out], nn.Linear),
        embedding=_only([name for name, each in children.items() if each is embedding], "embedding"),
        last_norm=_only([name for name, each in children.items() if _is_norm(each)], "last norm"),
    )


def _only(names: list[str], what: str) -> str:
    if len(names) != 1:
        raise ValueError(f"it has no single {what}")
    return names[0]


def _calls(decoder: nn.Module, block: nn.Module) -> dict[str, Call]:
    """Each of the block's modules, in the order in which they end. The block itself has no name."""
    names, calls = {module: name for name, module in block.named_modules()}, {}

    def note(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        given: Any = args[0] if args else kwargs.get("hidden_states")
        calls[names[module]] = Call(names[module], given, output[0] if isinstance(output, tuple) else output)
        if module is block:
            raise _OneBlockError

    for module in names:
        module.register_forward_hook(note, with_kwargs=True)
    with torch.device("meta"), torch.no_grad(), suppress(_OneBlockError):
        ids = torch.zeros(1, 2, dtype=torch.long)
        decoder(input_ids=ids, position_ids=ids, attention_mask=torch.zeros(1, 1, 2, 2), use_cache=False)
    return calls
