# The study on a city of your choice, with each λ tuned within that city's training set.
#
#   cfbench data yelp Yelp-JSON.zip --city Tucson --open-only -o data/yelp-city.csv
#   cfbench run configs/yelp-city.yaml
data:
  path: ../data/yelp-city.csv
  scale: [1, 5]
seed: 0
models:
  - mode
  - normal
  - {name: baseline-mean, clip: false}
  - {name: baseline-regression, clip: false, tune: &lambda {lambda_grid: true}}
  - {name: baseline-als, tune: *lambda}
  - {name: svd-als1, clip: false, tune: *lambda}
  - {name: svd-als2, clip: false, tune: *lambda}
  - {name: svd-sgd, tune: *lambda}
  - {name: svdpp, tune: *lambda}
  - {name: nmf, tune: *lambda}
  - {name: nmf-biased, tune: *lambda}
  - knn-basic
  - knn-means
  - {name: knn-baseline, tune: *lambda}
  - slope-one
  - co-clustering
  - ensemble-weighted
  - ensemble-ridge
  - ensemble-forest
