include: vua_allpos.yaml
task: vua_verb
written_form: vua_verb_gen
fixed_options:
  subset: verb
