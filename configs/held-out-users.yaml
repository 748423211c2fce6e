# Top-N lists for held-out users on goodbooks-10k, as in Compressed ELSA
# (github.com/zombak79/compressed_elsa), which draws other users and other hidden items.
# docs/datasets.md says where to get the file.
data:
  name: goodbooks
  path: ../data/goodbooks/ratings.csv
  min_rating: 4
  min_user_ratings: 5
# 2,500 of the 53,366 users are tested, on 18% of their items.
split: {kind: user-holdout, test: 0.04684, history: 0.82}
ranking: {k: [20, 100]}
models:
  - popular
  - item-knn
  - ials
  - ease
