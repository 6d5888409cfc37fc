"""Prints vLLM's greedy tokens.

python vllm_generate.py MODEL PROMPTS_AS_JSON eager|graphs TENSOR_PARALLEL_SIZE
"""

import json
import sys

from vllm import LLM, SamplingParams

if __name__ == "__main__":
    model, prompts, mode, size = sys.argv[1:]
    options = {"enforce_eager": mode == "eager", "tensor_parallel_size": int(size)}
    llm = LLM(model, skip_tokenizer_init=True, **options)
    requests = [{"prompt_token_ids": prompt} for prompt in json.loads(prompts)]
    outputs = llm.generate(requests, SamplingParams(temperature=0, max_tokens=8, ignore_eos=True))
    with open("tokens.json", "w") as file:
        json.dump([list(output.outputs[0].token_ids) for output in outputs], file)
