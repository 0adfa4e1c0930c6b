# Our sample, scored as the stock CommonsenseQA task is: by letter, with a letter as the target.
include: sample_choices.yaml
task: like_commonsense_qa
doc_to_text: "Question: {{question}}\nA. {{A}}\nB. {{B}}\nC. {{C}}\nD. {{D}}\nE. {{E}}\nAnswer:"
doc_to_choice: [A, B, C, D, E]
doc_to_target: answer
metric_list:
  - metric: acc
