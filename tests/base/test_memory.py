"""The memory guard respects the limits of the process, as well as the machine's."""

import math

import numpy as np
import psutil
import pytest

import mklfeat as mf
from mklfeat._base import memory

GIB = 2**30


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="the system has no such limit")
@pytest.mark.parametrize(("name", "counted"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_ulimit_gives_an_input_error(name, counted):
    process, resource = psutil.Process(), getattr(psutil, name)
    before, x = process.rlimit(resource), np.arange(3000.0)
    kernels = [mf.kernels.Matern(scale) for scale in range(1, 16)]  # a GiB of Gram matrices
    process.rlimit(resource, (getattr(process.memory_info(), counted) + GIB // 2, before[1]))
    try:
        assert memory.free() <= 0.51 * GIB
        with pytest.raises(mf.InputError, match="GiB is free"):
            mf.Problem(x, x, kernels).solve()
    finally:
        process.rlimit(resource, before)


def second(folder, limit):
    files = {"max": limit, "current": 700, "stat": "anon 500\ninactive_file 200"}
    return {f"sys/fs/cgroup/{folder}memory.{name}": text for name, text in files.items()}


def first(folder, limit):
    files = {"limit_in_bytes": limit, "usage_in_bytes": 700, "stat": "total_inactive_file 100"}
    return {f"sys/fs/cgroup/memory/{folder}memory.{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("membership", "files", "room"),
    [
        ("0::/", second("", 1000), 500),
        ("0::/", second("", "max"), math.inf),
        ("0::/job/step", second("job/step/", "max") | second("job/", 900), 400),
        ("5:cpu,cpuacct:/a\n4:memory:/a\n0::/", first("a/", 1000), 400),
        ("4:memory:/docker/abc", first("", 2000), 1400),
        (None, {}, math.inf),
    ],
)
def test_the_room_in_a_container(tmp_path, membership, files, room):
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert min(memory.under_control_groups(tmp_path), default=math.inf) == room


def test_a_container_limit_gives_an_input_error(monkeypatch):
    monkeypatch.setattr(memory, "under_control_groups", lambda root: [math.inf, GIB / 2])
    x = np.arange(3000.0)
    with pytest.raises(mf.InputError, match=r"0\.5 GiB is free"):
        mf.Problem(x, x, [mf.kernels.Matern(scale) for scale in range(1, 16)])
