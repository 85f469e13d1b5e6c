include: [conceptenrich_invented.yaml, _written_yaml]
task: conceptenrich_invented_gen
