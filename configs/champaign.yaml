# The 2017 Yelp study (github.com/xuwd11/Recommender_Systems): its 16 models and 3 ensembles.
# Yelp's terms forbid distributing its data, so this file names a synthetic set with Champaign's
# counts. Run it on real ratings with --data FILE.
data:
  path: ../data/champaign-synthetic.csv
split: {kind: random, train: 0.60, cv: 0.16, test: 0.24}
seed: 0
models:
  - mode
  - normal
  # The study left its own four models unclipped.
  - {name: baseline-mean, clip: false}
  - {name: baseline-regression, clip: false}
  - baseline-als
  - {name: svd-als1, clip: false}
  - {name: svd-als2, clip: false}
  - svd-sgd
  - svdpp
  - nmf
  - nmf-biased
  - knn-basic
  - knn-means
  - knn-baseline
  - slope-one
  - co-clustering
  - ensemble-weighted
  - ensemble-ridge
  - ensemble-forest
