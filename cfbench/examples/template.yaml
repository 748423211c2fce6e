# An experiment on $name: $counts.
data:
$data
  # scale: $scale   # Reject ratings outside this range. Default: the training ratings' range.
# Kinds of split: random, per-user, kfold, temporal, leave-last-out, user-holdout and predefined.
split: $split
seed: 0   # Or a list such as [0, 1, 2, 3, 4], to report mean ± SD.
# Evaluate each user's top `k` items. `users` is the number of test users to sample, and `repeats`
# allows items from a user's history in their list.
ranking: $ranking

# `cfbench models` lists every model, and `cfbench models NAME` shows a model's parameters.
models:
$models
