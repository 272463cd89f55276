"""Chooses where a network trains and in which precision."""

import torch

from sartor_core.errors import BadInput
from sartor_core.text import quoted


def device_named(name: str) -> torch.device:
    """The device, set up to give the same result each time. "auto" is a GPU if there is one."""
    if name == "auto":
        name = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except Exception:  # each backend has its own way to say that it is missing
        raise BadInput(f"--device {quoted(name)} is not available here; try --device cpu") from None
    if device.type == "cuda":
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False  # the export is checked against this arithmetic
    return device


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is emulated and far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return device.type == "cpu" and native is not None and bool(native())


def memory_format_for(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but with batch norm it has given wrong gradients on Apple's GPU."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last
