# Next-basket recommendation on Ta-Feng, as in TAIW (Romanov et al., 2023,
# github.com/alexeyromanov-hse/time_aware_item_weighting). Each user's last basket is test, and the
# one before it is cv. Per-event queries give the model the time of the test basket.
# docs/datasets.md says where to get the file.
data: {name: Ta-Feng, path: ../data/baskets/ta-feng.csv.gz, feedback: implicit}
split: {kind: leave-last-out, cv: true}
ranking: {queries: per-event, repeats: true, k: 10}
models:
  - popular
  - trending
  - repeat
  - auto-rank
