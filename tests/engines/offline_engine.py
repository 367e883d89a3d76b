import torch
from vllm import LLM, SamplingParams

if __name__ == "__main__":
    llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct", enforce_eager=True, enable_sleep_mode=True, max_model_len=2048)
    answers = llm.generate(["Hello"] * 4, SamplingParams(max_tokens=20, logprobs=1))
    print("tokens", [len(answer.outputs[0].token_ids) for answer in answers])
    llm.sleep()
    print("free", torch.cuda.mem_get_info()[0] > 20e9)
