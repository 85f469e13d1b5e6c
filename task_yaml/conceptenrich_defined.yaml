include: conceptenrich.yaml
task: conceptenrich_defined
dataset_kwargs:
  style: defined
