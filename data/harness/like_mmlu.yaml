# Our sample, scored as the stock MMLU tasks are: by letter, with four options and a number as the target.
include: sample_choices.yaml
task: like_mmlu
doc_to_text: "{{question}}\nA. {{A}}\nB. {{B}}\nC. {{C}}\nD. {{E if answer == 'E' else D}}\nAnswer:"
doc_to_choice: [A, B, C, D]
doc_to_target: "{{['ABCDE'.index(answer), 3] | min}}"
metric_list:
  - metric: acc
