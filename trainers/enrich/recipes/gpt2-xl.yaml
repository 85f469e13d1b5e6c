# The paper's model, fully fine-tuned on one GPU.
model_name_or_path: openai-community/gpt2-xl
learning_rate: 5.0e-5
