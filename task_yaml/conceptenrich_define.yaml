task: conceptenrich_define
class: !function ce_tasks.concepts.define.task.DefineTask
output_type: generate_until
num_fewshot: 0
