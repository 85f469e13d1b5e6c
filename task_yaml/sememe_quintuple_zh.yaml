include: _sememe_yaml
task: sememe_quintuple_zh
dataset_kwargs:
  language: zh
