include: _sememe_yaml
task: sememe_quintuple
