task: vua_allpos
class: !function ce_tasks.metaphor.task.MetaphorTask
output_type: loglikelihood
written_form: vua_allpos_gen
fixed_options:
  subset: allpos
