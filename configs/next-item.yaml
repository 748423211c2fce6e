# Next-item prediction on three standard data sets for sequential recommendation.
# docs/datasets.md says where to get them.
# Each user's last item is the test row, and the item before it is the cv row.
data:
  - {name: beauty, path: ../data/sequences/beauty.txt.gz, layout: sequences}
  - {name: sports, path: ../data/sequences/sports.txt.gz, layout: sequences}
  - {name: ml-1m, path: ../data/sequences/ml-1m.txt.gz, layout: sequences}
split: {kind: leave-last-out, cv: true}
ranking: {k: 10}
models:
  - popular
  - markov
  - recurrent
  - auto-rank
