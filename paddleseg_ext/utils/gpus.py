"""The machine's NVIDIA GPUs. ``tools/launch.py`` imports this module, so it uses the standard library alone."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

__all__ = ["Gpu", "list_gpus"]

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_QUERY = ("--query-gpu=index,uuid,compute_cap,driver_version,name", "--format=csv,noheader")
_QUERY_ROW = re.compile(r"^(\d+), (\S+), (\d+)\.(\d+), (\d+)\S*, (.+)$", re.MULTILINE)
_QUERY_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Gpu:
    """A card. ``compute_capability`` and ``driver_version``, the major version, are None if no driver reports it."""

    name: str
    compute_capability: tuple[int, int] | None = None
    driver_version: int | None = None

    def __str__(self) -> str:
        if self.compute_capability is None:
            return f"{self.name} (no working driver)"
        major, minor = self.compute_capability
        return f"{self.name} (compute capability {major}.{minor}, driver {self.driver_version})"


def list_gpus() -> list[Gpu]:
    """Return the NVIDIA GPUs that ``CUDA_VISIBLE_DEVICES`` does not hide, including those without a driver."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and (not visible.strip() or visible.startswith("-")):
        return []
    rows = _QUERY_ROW.findall(_query_driver())
    if not rows:
        return _list_pci_gpus()
    gpus = {
        (index, uuid): Gpu(name, (int(major), int(minor)), int(driver))
        for index, uuid, major, minor, driver, name in rows
    }
    if visible is None or visible.startswith("MIG-"):
        return list(gpus.values())
    selectors = [selector.strip() for selector in visible.split(",") if selector.strip()]
    return [
        gpu
        for selector in selectors
        for (index, uuid), gpu in gpus.items()
        if selector == index or uuid.startswith(selector)
    ]


def _query_driver() -> str:
    """Return the output of ``nvidia-smi``, which is empty if the program is missing or hangs."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return ""
    try:
        return subprocess.run(
            [program, *_QUERY], capture_output=True, encoding="utf-8", errors="replace", timeout=_QUERY_TIMEOUT_SECONDS
        ).stdout
    except subprocess.TimeoutExpired:
        return ""


def _list_pci_gpus() -> list[Gpu]:
    """Return the display controllers (class 0x03) of NVIDIA (vendor 0x10de) on the PCI bus, on Linux."""
    return [
        Gpu(f"NVIDIA GPU at {device.name}")
        for device in sorted(_PCI_DEVICES.glob("*"))
        if (device / "vendor").read_bytes().startswith(b"0x10de")
        and (device / "class").read_bytes().startswith(b"0x03")
    ]
