include: conceptenrich.yaml
task: conceptenrich_defined
fixed_options:
  style: defined
