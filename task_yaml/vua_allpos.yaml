task: vua_allpos
class: !function ce_tasks.metaphor.task.MetaphorTask
output_type: loglikelihood
fixed_options:
  subset: allpos
