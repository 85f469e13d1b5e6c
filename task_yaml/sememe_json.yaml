include: _sememe_yaml
task: sememe_json
fixed_options:
  source: bundled
  format: json
