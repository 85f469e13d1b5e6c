include: conceptenrich.yaml
task: conceptenrich_invented
written_form: conceptenrich_invented_gen
fixed_options:
  style: likelihood
  concepts: invented
