# The four fixed splits on which papers compare top-N models, with three seeds for the fits.
# docs/datasets.md says where to get the files.
data:
  - name: Yelp2018
    path: ../data/lists/yelp2018-train.txt.gz
    layout: lists
    split: {kind: predefined, test: ../data/lists/yelp2018-test.txt.gz}
  - name: Gowalla
    path: ../data/lists/gowalla-train.txt.gz
    layout: lists
    split: {kind: predefined, test: ../data/lists/gowalla-test.txt.gz}
  - name: MovieLens 1M
    path: ../data/lists/ml-1m-train.txt.gz
    layout: lists
    split: {kind: predefined, test: ../data/lists/ml-1m-test.txt.gz}
  - name: Electronics
    path: ../data/lists/electronics-train.txt.gz
    layout: lists
    split: {kind: predefined, test: ../data/lists/electronics-test.txt.gz}
seed: [0, 1, 2]
ranking: {k: 20}
models:
  - popular
  - item-knn
  - bpr
  - ease
  - graph-filter
  - softmax-mf
  - auto-rank
