"""`mansu doctor`: whether this machine can run jobs, and how to mend what it cannot."""

import uuid
from collections.abc import Callable
from functools import partial

import torch
from prefect.settings import get_current_settings
from torch.nn.functional import scaled_dot_product_attention

from mansu.config import store_url
from mansu.jobs.machine import memory_of, usable_device
from mansu.runtime import prefect_session
from mansu_core.errors import MansuError
from mansu_core.models.determinism import deterministic
from mansu_core.quantization import bnb
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import for_each

#: The RAM, in GB, that the demo needs on a CPU, and that a small model needs beside a GPU.
DEMO_MEMORY, HOST_MEMORY = 4, 8
#: The relative error that BF16 arithmetic explains.
ROUNDING = 0.03


def check_device(device: str) -> str:
    if device == "cpu":
        return "Jobs compute on the CPU."
    return f"{torch.cuda.get_device_name(device)}, {memory_of(device):.0f} GB, with CUDA {torch.version.cuda}."


def check_nf4(device: str) -> str:
    """A real layer, against the product with its own dequantized weights."""
    layer = bnb.nn.Linear4bit(256, 128, bias=False, compute_dtype=torch.bfloat16, quant_type="nf4").to(device)
    weight_OI = bnb.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state).float()  # type: ignore[attr-defined]
    x_BI, g_BO = torch.randn(8, 256, device=device).bfloat16().requires_grad_(), torch.randn(8, 128, device=device)
    (gradient_BI,) = torch.autograd.grad(y_BO := layer(x_BI), x_BI, g_BO.bfloat16())
    for found, expected in ((y_BO, x_BI.float() @ weight_OI.T), (gradient_BI, g_BO @ weight_OI)):
        if not (found - expected).norm() < ROUNDING * expected.norm():
            raise MansuError("An NF4 layer gives wrong numbers. Reinstall bitsandbytes, in a build for this torch.")
    return "A forward and a backward pass agree with the dequantized weights."


def check_determinism(device: str) -> str:
    """Masked attention over repeated rows, whose gradients a GPU would otherwise sum in any order."""

    def gradient() -> torch.Tensor:
        generator = torch.Generator().manual_seed(0)
        table_VD = torch.randn(16, 64, generator=generator).to(device, torch.bfloat16).requires_grad_()
        x_BHTD = table_VD[torch.randint(16, (2, 4, 256), generator=generator).to(device)]
        mask_TT = torch.ones(256, 256, dtype=torch.bool, device=device).tril()
        y_BHTD = scaled_dot_product_attention(x_BHTD, x_BHTD, x_BHTD, mask_TT) @ table_VD.T
        return torch.autograd.grad(y_BHTD.float().square().mean(), table_VD)[0]

    with deterministic():
        first, *others = (gradient() for _ in range(4))
    if not (first.isfinite().all() and all(torch.equal(first, other) for other in others)):
        raise MansuError(
            "The same gradient came out differently, or not finite. Unset CUBLAS_WORKSPACE_CONFIG, and install the "
            "torch that constraints.txt names."
        )
    return "The same gradient came out bit for bit four times."


def check_memory(device: str) -> str:
    memory, least = memory_of("cpu"), DEMO_MEMORY if device == "cpu" else HOST_MEMORY
    if memory < least:
        raise MansuError(f"There are {memory:.1f} GB of RAM. Give the machine or its container at least {least}.")
    return f"There are {memory:.0f} GB of RAM. `mansu estimate` says what your model needs."


def check_store(url: str) -> str:
    store, name = Store(url, patient=False).initialise(), f"runs/doctor-{uuid.uuid4().hex}"
    try:
        won = [
            writer for writer, created in for_each(lambda n: store.create(name, n.encode()), "abcd").items() if created
        ]
        if [store.get(name)] != [writer.encode() for writer in won]:
            raise MansuError(
                f"{store.url} ignores conditional writes, so two workers could overwrite each other. "
                "Use a server that honours If-None-Match, such as Amazon S3 or SeaweedFS."
            )
    finally:
        store.remove(name)
    return f"{store.url} lets one of four racing writes win."


def check_prefect() -> str:
    own = get_current_settings().api.url
    with prefect_session() as wait_for_server:
        wait_for_server()
    return "The server answers, and accepts this client." if own else "No server is set, and a temporary one starts."


def doctor(store: str | None) -> int:
    failed, devices = list[str](), list[str]()

    def report(name: str, check: Callable[[], str]) -> None:
        try:
            print(f"ok      {name}: {check()}", flush=True)
        except Exception as error:
            # No rows are read here, so a library's own message can be shown.
            advice = " Reinstall with `--constraint constraints.txt`." * (not isinstance(error, MansuError))
            print(f"FAILED  {name}: {' '.join(str(error).split())}{advice}", flush=True)
            failed.append(name)

    def choose() -> str:
        devices.append(usable_device("auto"))
        return check_device(devices[0])

    report("Device", choose)
    for name, check in (("NF4", check_nf4), ("Determinism", check_determinism), ("Memory", check_memory)):
        if devices:
            report(name, partial(check, devices[0]))
        else:
            print(f"skipped {name}: It needs a device.")
    report("Store", lambda: check_store(store_url(store)))
    report("Prefect", check_prefect)
    return 1 if failed else 0
