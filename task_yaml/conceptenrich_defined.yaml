include: conceptenrich.yaml
task: conceptenrich_defined
written_form: null
fixed_options:
  style: defined
