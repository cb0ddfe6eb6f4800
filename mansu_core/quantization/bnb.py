"""What mansu uses of bitsandbytes. On a CPU with BF16 instructions, importing that library would fetch a kernel from
the Hub and run it, unless the `kernels` package seems to be missing."""

import logging
import sys

# It would then advise installing that package.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
_kernels, sys.modules["kernels"] = sys.modules.get("kernels"), None  # type: ignore[assignment]
try:
    from bitsandbytes import functional, nn
finally:
    del sys.modules["kernels"]
    sys.modules.update({"kernels": _kernels} if _kernels else {})

__all__ = ["functional", "nn"]
