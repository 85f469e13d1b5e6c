include: conceptenrich.yaml
task: conceptenrich_yesno
fixed_options:
  style: yesno
