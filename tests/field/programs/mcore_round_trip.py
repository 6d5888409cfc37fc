"""Loads a tiny Qwen2 into Megatron with mcore-bridge, and exports it again.

torchrun --nproc-per-node 2 mcore_round_trip.py TENSOR_PARALLEL PIPELINE_PARALLEL
"""

import os
import sys

import torch
import torch.distributed as dist

if hasattr(torch, "npu"):  # the one line that a port adds
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

import transformer_engine_stand_in  # noqa: F401
from mcore_bridge import ModelConfig, get_mcore_model, hf_to_mcore_config
from megatron.core import mpu
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

sizes = {
    "tensor_model_parallel_size": int(sys.argv[1]),
    "pipeline_model_parallel_size": int(sys.argv[2]),
}
torch.cuda.set_device(f"cuda:{os.environ['LOCAL_RANK']}")
dist.init_process_group("nccl")
mpu.initialize_model_parallel(**sizes)

if dist.get_rank() == 0:
    widths = {"vocab_size": 256, "hidden_size": 32, "intermediate_size": 64}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    tiny = AutoConfig.for_model("qwen2", num_hidden_layers=2, **widths, **heads)
    original = AutoModelForCausalLM.from_config(tiny, dtype=torch.bfloat16)
    for weight in original.parameters():  # biases and norms start as constants
        torch.nn.init.normal_(weight)
    original.save_pretrained("original")
dist.barrier()

settings = hf_to_mcore_config(AutoConfig.from_pretrained("original"))
config = ModelConfig(params_dtype=torch.bfloat16, **sizes, **settings)
models = get_mcore_model(config)
config.bridge.load_weights(models, "original")
exported = dict(config.bridge.export_weights(models))
config.bridge.save_weights(models, "saved")
dist.barrier()


def bits(weights):
    return {name: weight.cpu().view(torch.int16).tolist() for name, weight in weights.items()}


expected = load_file("original/model.safetensors")
assert bits(exported) == bits(expected)
assert bits(load_file("saved/model.safetensors")) == bits(expected)
held = [weight for model in models for weight in model.parameters()]
assert sum(map(torch.numel, held)) < 0.6 * sum(map(torch.numel, expected.values()))
[device] = {str(weight.device) for weight in held}
sys.stdout.write(f"{len(exported)} weights came back from {device} over {dist.get_backend()}\n")
dist.destroy_process_group()
