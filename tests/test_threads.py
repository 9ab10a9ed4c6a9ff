import os
import subprocess
import sys
import threading

import pytest
import torch

from stairwise import _threads, _torch_settings


@pytest.fixture
def host(monkeypatch):
    """A program that has loaded PyTorch with three threads, and has set no variable."""
    for name in ("OMP_NUM_THREADS", "OMP_WAIT_POLICY", "THP_MEM_ALLOC_ENABLE"):
        monkeypatch.delenv(name, raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    assert torch.get_num_threads() == 3
    torch.set_num_threads(before)


def test_pieces_run_side_by_side_on_one_thread_each(host):
    meeting = threading.Barrier(2, timeout=30)

    def work(piece):
        meeting.wait()
        return piece, torch.get_num_threads()

    assert _threads.side_by_side(work, "ab") == [("a", 1), ("b", 1)]
    assert _threads.side_by_side(lambda _: torch.get_num_threads(), "a") == [1]


def test_a_quota_limits_the_threads_unless_the_user_chose_them(host, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    with _threads.within_quota():
        assert torch.get_num_threads() == 2
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with _threads.within_quota():
        assert torch.get_num_threads() == 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the settings that libgomp prints")
def test_the_library_waits_passively_and_leaves_the_environment_as_it_was(host, tmp_path):
    program = """
import os, sys, pandas, stairwise
sheet = pandas.DataFrame({"x": range(40), "y": [0, 1] * 20})
stairwise.fit(sheet, features="x", target="y", epochs=1, out=sys.argv[1])
assert "OMP_WAIT_POLICY" not in os.environ
"""
    environment = os.environ | {"OMP_DISPLAY_ENV": "VERBOSE"}
    ended = subprocess.run(
        [sys.executable, "-c", program, tmp_path], env=environment, capture_output=True, check=True
    )
    assert b"GOMP_SPINCOUNT = '0'" in ended.stderr


@pytest.mark.slow
@pytest.mark.skipif(not _torch_settings.HUGE_PAGES.is_dir(), reason="this kernel has no huge pages")
@pytest.mark.parametrize(
    ("users", "is_advised"), [({}, True), ({"THP_MEM_ALLOC_ENABLE": "0"}, False)]
)
def test_a_large_tensor_asks_for_huge_pages_unless_the_user_declines(host, users, is_advised):
    program = r"""
import os, pathlib, re
from stairwise._torch_settings import load_torch
before = os.environ.get("THP_MEM_ALLOC_ENABLE")
load_torch()
assert os.environ.get("THP_MEM_ALLOC_ENABLE") == before
import torch
tensor, maps = torch.empty(2**24), pathlib.Path("/proc/self/smaps").read_text()
for low, high, flags in re.findall(r"(?ms)^(\w+)-(\w+) .*?^VmFlags:(.*?)$", maps):
    if int(low, 16) <= tensor.data_ptr() < int(high, 16):
        print("hg" in flags.split())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | users)
    assert printed.strip().decode() == str(is_advised)
