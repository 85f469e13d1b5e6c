# QLoRA on one GPU, inside the chat format.
model_name_or_path: Qwen/Qwen2.5-32B-Instruct
apply_chat_template: true
use_peft: true
load_in_4bit: true
gradient_checkpointing: true
learning_rate: 2.0e-4
