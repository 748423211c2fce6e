# cfbench's most accurate rating predictor, for any data set, scale and split, beside the
# model that it builds on and a baseline:
#
#   cfbench run configs/best.yaml --data FILE
data:
  path: ../data/champaign-synthetic.csv
seed: 0
models:
  - auto
  - bayesian-mf
  - baseline-regression
