task: conceptenrich_usage
class: !function ce_tasks.concepts.usage.task.UsageTask
output_type: loglikelihood
num_fewshot: 0
