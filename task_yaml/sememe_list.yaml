include: _sememe_yaml
task: sememe_list
fixed_options:
  source: bundled
  format: list
