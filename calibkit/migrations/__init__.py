"""Turn what earlier releases stored into today's form. Nobody else need read this folder.

Live code enters at one point for each format: `estimators.upgrade` for saved estimators, and
`outputs_1.findings` and `outputs_2.upgrade` for outputs of `classify`.
"""
