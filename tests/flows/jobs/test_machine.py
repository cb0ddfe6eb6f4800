"""What a GPU needs, as far as a CPU can show it."""

import gc
import weakref

import pytest
import torch
from helpers import QUICK_REVOKE, revoke_files
from torch.utils._python_dispatch import TorchDispatchMode

import mansu
from mansu.config import JobConfig
from mansu.jobs import machine
from mansu_core.models.determinism import deterministic
from mansu_core.models.model import load_model
from mansu_core.models.quantized import use_real_layer
from mansu_tasks.store.filesystem import FileSystem

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@no_gpu
def test_a_gpu_that_torch_cannot_use_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert machine.usable_device("auto") == "cpu"
    with monkeypatch.context() as patch, pytest.raises(mansu.InputError, match="no device cuda"):
        patch.setenv("MANSU_DEVICE", "cuda")
        machine.usable_device("auto")
    (tmp_path / "nvidia0").touch()
    with pytest.raises(mansu.InputError, match=r"a GPU that torch cannot use.*device=cpu"):
        machine.usable_device("auto")
    assert machine.usable_device("cpu") == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert machine.usable_device("auto") == "cpu"


class RefusedOnCuda(TorchDispatchMode):
    """Collects the operations that `torch.use_deterministic_algorithms` documents as errors on a CUDA tensor."""

    def __init__(self):
        super().__init__()
        self.refused, self.seen = set(), set()

    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        name, kwargs = operation.overloadpacket.__name__.rstrip("_"), kwargs or {}
        if torch.are_deterministic_algorithms_enabled():
            self.seen.add(name)
            if (
                name in ("nll_loss_forward", "nll_loss2d_forward", "histc", "put", "kthvalue")
                or (name == "cumsum" and args[0].is_floating_point())
                or (name in ("median", "nanmedian") and len(args) > 1)
                or (name == "bincount" and len(args) > 1 and args[1] is not None)
                or (name == "scatter_reduce" and "prod" in args)
            ):
                self.refused.add(name)
        return operation(*args, **kwargs)


@pytest.mark.parametrize("job", ["unlearn", "revoke"])
def test_no_step_uses_what_deterministic_cuda_refuses(job, settings, tmp_path):
    own = {key: settings[key] for key in ("model", "out", "store")} | revoke_files(tmp_path) | QUICK_REVOKE
    with RefusedOnCuda() as mode:
        getattr(mansu, job)(**own if job == "revoke" else settings | {"relearn.steps": 2, "access": "weights"})
    assert not mode.refused and "cumsum" in mode.seen
    with RefusedOnCuda() as mode, deterministic():
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        torch.ones(2).cumsum(0)
    assert mode.refused and not torch.are_deterministic_algorithms_enabled()


def test_a_replaced_4_bit_layer_is_freed_at_once_and_no_kernel_is_fetched(tiny):
    model = load_model(tiny("llama"), "cpu", "bfloat16")
    name = model.quantizable()[0]
    matrix = model.matrix(name).clone()
    use_real_layer(model, name, matrix, "nf4")
    first = weakref.ref(model.module(name))
    gc.disable()
    try:
        use_real_layer(model, name, matrix, "fp4")
        assert first() is None and not model.hf.use_kernels
    finally:
        gc.enable()


def test_doctor_passes_here_and_names_what_is_broken(command, monkeypatch):
    code, printed = command("doctor")
    assert code == 0 and printed.count("ok  ") == 6, printed
    monkeypatch.setattr(FileSystem, "create", lambda self, *arguments: self.write(*arguments) or True)
    monkeypatch.setattr("mansu.commands.doctor.memory_of", lambda _: 2)
    monkeypatch.setattr("bitsandbytes.nn.Linear4bit.forward", lambda _, x: x[:, :128] * 1)
    monkeypatch.setattr("mansu.commands.doctor.scaled_dot_product_attention", lambda x, *_: torch.dropout(x, 0.5, True))
    code, printed = command("doctor")
    failed = [line.split()[1] for line in printed.splitlines() if line.startswith("FAILED")]
    assert code == 1 and failed == ["NF4:", "Determinism:", "Memory:", "Store:"] and "If-None-Match" in printed


def test_a_cpu_tests_in_bf16_only_where_that_is_faster(monkeypatch):
    def dtype(instructions, width=576, **config):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": instructions})
        return machine.dtype_for_tests(JobConfig(out="out", **config), "cpu", width)

    assert dtype(True) == "bfloat16"
    assert dtype(False) is dtype(True, width=64) is dtype(True, compute_dtype="float32") is None
