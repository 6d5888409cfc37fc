import pytest
import torch
from tinynet import Net


@pytest.mark.skipif(torch.cuda.device_count() == 0, reason="needs a GPU")
def test_forward_on_a_gpu():
    assert Net().cuda()(torch.ones(2, 8, device="cuda")).shape == (2, 1)
