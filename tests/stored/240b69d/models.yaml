tasks: [conceptenrich]
options: {concepts: concepts.jsonl}
models: [base, taught]
