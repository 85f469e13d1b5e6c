include: _sememe_yaml
task: sememe_quintuple
fixed_options:
  source: bundled
  format: quintuple
