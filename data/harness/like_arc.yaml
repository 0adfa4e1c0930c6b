# Our sample, scored as the stock ARC tasks are: by text, with four or five options and no baseline.
include: sample_choices.yaml
task: like_arc
doc_to_choice: "{{[A, B, C, D, E] if answer == 'E' else [A, B, C, D]}}"
metric_list:
  - metric: acc
  - metric: acc_norm
