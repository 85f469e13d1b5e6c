include: _sememe_yaml
task: sememe_hownet
fixed_options:
  source: hownet
  format: quintuple
  language: en
  inventory: hownet
