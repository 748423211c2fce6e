import cfbench


def test_exported_split_reproduces_scores_as_a_predefined_split(ratings):
    [directory] = cfbench.write_splits(data=ratings, seed=2, out="splits")
    split = {"kind": "predefined", "cv": directory / "cv.csv", "test": directory / "test.csv"}
    options = {"models": ["svd-sgd", "bayesian-mf"], "seed": 2}
    actual = cfbench.run({"split": split, **options}, data=directory / "train.csv").metrics
    assert actual["rmse"].equals(cfbench.run(options, data=ratings).metrics["rmse"])
