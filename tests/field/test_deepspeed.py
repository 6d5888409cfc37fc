"""DeepSpeed's default optimiser, against torch's."""

import pytest
from support import python_beside

pytestmark = pytest.mark.field


def test_fused_adam(project):
    source = """
        import torch
        from deepspeed.ops.adam import FusedAdam

        for is_adamw, peer in ((True, torch.optim.AdamW), (False, torch.optim.Adam)):
            ours, theirs = (torch.ones(5, device="cuda", requires_grad=True) for _ in range(2))
            options = {"lr": 0.1, "weight_decay": 0.3}
            steps = FusedAdam([ours], adam_w_mode=is_adamw, **options), peer([theirs], **options)
            for _ in range(3):
                ours.grad = theirs.grad = torch.randn_like(ours)
                [optimiser.step() for optimiser in steps]
            torch.testing.assert_close(ours, theirs)
    """
    project.program(source)
    python = python_beside("deepspeed==0.20.4")
    result = project.run(python, "main.py", flags=["--ignore", "import-init"])
    assert (result.status, result.findings) == (0, []), result
    assert "operators of deepspeed" in result.limits
