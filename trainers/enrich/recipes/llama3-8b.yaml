# LoRA on one GPU.
model_name_or_path: meta-llama/Meta-Llama-3-8B
use_peft: true
learning_rate: 2.0e-4
