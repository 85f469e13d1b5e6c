# The leaderboard of docs/results.md, which says how to train the five folders.
tasks:
  - conceptenrich
  - vua_verb
  - {task: sememe_quintuple, limit: 100}
models:
  - distilbert/distilgpt2
  - openai-community/gpt2
  - openai-community/gpt2-medium
  - {model: HuggingFaceTB/SmolLM2-135M-Instruct, chat: false}
  - ce-tdgm
  - name: gpt2, mem
    model: ../results/enriched/mem-1
    tasks: conceptenrich
  - name: gpt2, mem+ref
    model: [../results/enriched/mem+ref-1, ../results/enriched/mem+ref-2, ../results/enriched/mem+ref-3]
    tasks: conceptenrich
  - name: gpt2, mem+ref+distill
    model: ../results/enriched/mem+ref+distill-1
    tasks: [conceptenrich, vua_verb]
