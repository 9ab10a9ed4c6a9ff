import pytest
import torch

from stairwise import StairwiseError
from stairwise._networks.passes import choose_device


def test_a_gpu_that_is_counted_but_unusable_is_not_chosen(monkeypatch, caplog):
    def refuse(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", refuse)
    assert choose_device("auto") == choose_device("auto") == torch.device("cpu")
    (warning,) = caplog.messages
    assert "too old" in warning
    with pytest.raises(StairwiseError, match=r"too old.*--device cpu"):
        choose_device("cuda")
