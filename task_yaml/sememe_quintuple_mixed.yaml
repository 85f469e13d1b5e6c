include: _sememe_yaml
task: sememe_quintuple_mixed
fixed_options:
  source: bundled
  format: quintuple
  language: mixed
