  # Rating prediction:
  - baseline-als
  - name: baseline-regression
    tune: true   # Search its hyperparameters on validation splits of the training set.
  - svd-sgd
  - name: knn-baseline
    params: {sim_options: {name: pearson_baseline, user_based: false}}
  - bayesian-mf
  # - auto   # The most accurate rating model, at several times the fit time of bayesian-mf.
  # Top-k ranking:
  - ials
  - graph-filter
  # - auto-rank   # The most accurate ranker: it tunes and blends several rankers.
