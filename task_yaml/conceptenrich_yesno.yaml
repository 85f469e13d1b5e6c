include: conceptenrich.yaml
task: conceptenrich_yesno
dataset_kwargs:
  style: yesno
