include: _sememe_yaml
task: sememe_kdml
fixed_options:
  source: bundled
  format: kdml
