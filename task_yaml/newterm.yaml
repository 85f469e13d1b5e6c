task: newterm
class: !function ce_tasks.concepts.newterm.task.NewTermTask
output_type: loglikelihood
num_fewshot: 0
