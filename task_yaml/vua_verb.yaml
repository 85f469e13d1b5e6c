include: vua_allpos.yaml
task: vua_verb
fixed_options:
  subset: verb
