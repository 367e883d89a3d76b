from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer


def reward(completions, **_):
    return [float(number % 3) for number in range(len(completions))]


config = GRPOConfig(
    output_dir="out",
    use_vllm=True,
    vllm_mode="colocate",
    vllm_gpu_memory_utilization=0.5,
    per_device_train_batch_size=8,
    max_completion_length=256,
    max_steps=3,
    report_to="none",
    save_strategy="no",
)
prompts = Dataset.from_dict({"prompt": ["The cat sat on the"] * 64})
GRPOTrainer("model", reward, config, train_dataset=prompts).train()
