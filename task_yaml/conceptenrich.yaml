task: conceptenrich
class: !function ce_tasks.concepts.task.ConceptTask
output_type: loglikelihood
# lm-eval ignores --num_fewshot where a task sets 0.
num_fewshot: 0
written_form: conceptenrich_gen
fixed_options:
  style: likelihood
