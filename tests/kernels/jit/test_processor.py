"""Detection of the processor's features."""

import ctypes
from types import SimpleNamespace

import pytest

from nearkin.kernels.jit import processor as processor_module

pytestmark = pytest.mark.portable


def create_sysctl_library(value):
    def read_sysctl(name, result, *_):
        assert name == b"hw.optional.arm.FEAT_DotProd"
        result._obj.value = value

    return SimpleNamespace(sysctlbyname=read_sysctl)


@pytest.mark.parametrize("is_supported", [False, True])
@pytest.mark.parametrize(("system", "machine"), [("linux", "aarch64"), ("darwin", "arm64"), ("win32", "ARM64")])
def test_arm_dot_product_is_detected_through_the_operating_system(system, machine, is_supported, monkeypatch):
    libraries = {
        "linux": SimpleNamespace(getauxval=lambda key: (key.value == 16) * (0xFF | is_supported << 20)),
        "darwin": create_sysctl_library(is_supported),
        "win32": SimpleNamespace(IsProcessorFeaturePresent=lambda feature: feature == 43 and is_supported),
    }
    monkeypatch.setattr(processor_module, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(processor_module, "platform", SimpleNamespace(machine=lambda: machine))
    monkeypatch.setattr(processor_module, "config", SimpleNamespace(CPU_FEATURES=None))
    monkeypatch.setattr(processor_module, "get_host_cpu_features", lambda: "+neon" if system == "linux" else "")
    for loader in ("CDLL", "WinDLL"):
        monkeypatch.setattr(ctypes, loader, lambda _: libraries[system], raising=False)
    selected = processor_module.select_processor(processor_module.detect_target_features(), None)
    assert selected.name == ("dotprod" if is_supported else "portable")
