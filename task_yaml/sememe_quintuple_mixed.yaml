include: _sememe_yaml
task: sememe_quintuple_mixed
dataset_kwargs:
  language: mixed
