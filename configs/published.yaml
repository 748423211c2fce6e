# The four fixed splits on which papers compare rating predictors, with five seeds for the fits.
# docs/datasets.md says where to get the files.
data:
  - name: ML-100K
    path: ../data/published/u1.base
    split: {kind: predefined, test: ../data/published/u1.test}
  - name: ML-100K without times
    path: ../data/published/u1.base
    columns: {user: 1, item: 2, rating: 3, time: null}
    split: {kind: predefined, test: ../data/published/u1.test}
  - name: Douban
    path: ../data/published/douban-train.csv
    split: {kind: predefined, test: ../data/published/douban-test.csv}
  - name: Flixster
    path: ../data/published/flixster-train.csv
    split: {kind: predefined, test: ../data/published/flixster-test.csv}
  - name: Yahoo Music
    path: ../data/published/yahoo-train.csv
    split: {kind: predefined, test: ../data/published/yahoo-test.csv}
seed: [0, 1, 2, 3, 4]
models:
  - baseline-regression
  - bayesian-mf
  - auto
