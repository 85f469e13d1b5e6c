include: _sememe_yaml
task: sememe_hownet
dataset_kwargs:
  source: hownet
  terms: null
  language: en
  inventory: hownet
