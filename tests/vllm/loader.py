"""Runs under vLLM's own Python. For each folder that a line names, it prints what vLLM makes of the prompt.

vLLM takes long to import, so each model is loaded in a fork of this process.
"""

import json
import os
import sys
import traceback

os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_NO_USAGE_STATS": "1"}
os.environ |= {"HF_HUB_OFFLINE": "1", "VLLM_HOST_IP": "127.0.0.1", "TORCHDYNAMO_DISABLE": "1"}


def answer(folder, prompt, only_load):
    if only_load:
        cpu_gaps.stop_once_loaded()
    try:
        model = LLM(
            folder, max_model_len=256, enforce_eager=True, tokenizer_mode="hf", distributed_executor_backend="uni"
        )
    except cpu_gaps.LoadedError:
        return {}
    (made,) = model.generate({"prompt_token_ids": prompt}, SamplingParams(max_tokens=1, prompt_logprobs=0))
    return {"chances": [each[token].logprob for token, each in zip(prompt[1:], made.prompt_logprobs[1:], strict=True)]}


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import cpu_gaps
    import vllm.v1.engine.llm_engine
    import vllm.v1.worker.cpu_worker  # noqa: F401
    from vllm import LLM, SamplingParams

    for line in sys.stdin:
        if (child := os.fork()) == 0:
            try:
                said = answer(**json.loads(line))
            except BaseException as error:
                traceback.print_exc()
                said = {"error": repr(error)}
            print(json.dumps(said), file=answers, flush=True)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            print(json.dumps({"error": f"it ended with status {status}"}), file=answers, flush=True)
