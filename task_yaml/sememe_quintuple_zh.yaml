include: _sememe_yaml
task: sememe_quintuple_zh
fixed_options:
  source: bundled
  format: quintuple
  language: zh
