"""The study's method as a plain script: Surprise for 11 models, and LSMR per row for ALS.

python -m benchmarks.peers.study RATINGS [--surprise-only]
"""

import sys

import numpy as np
import pandas as pd
import scipy.sparse
import surprise
from scipy.sparse.linalg import lsmr

SURPRISE_MODELS = {
    "normal": surprise.NormalPredictor,
    "baseline-als": lambda: surprise.BaselineOnly(verbose=False),
    "svd-sgd": lambda: surprise.SVD(random_state=0),
    "svdpp": lambda: surprise.SVDpp(random_state=0),
    "nmf": lambda: surprise.NMF(random_state=0),
    "nmf-biased": lambda: surprise.NMF(biased=True, random_state=0),
    "knn-basic": lambda: surprise.KNNBasic(verbose=False),
    "knn-means": lambda: surprise.KNNWithMeans(verbose=False),
    "knn-baseline": lambda: surprise.KNNBaseline(verbose=False),
    "slope-one": surprise.SlopeOne,
    "co-clustering": lambda: surprise.CoClustering(random_state=0),
}
REG = 4


def read_and_split(path):
    """Return [train, cv, test] as scikit-learn would split them, without the cost of its import."""
    is_tab_separated = str(path).endswith(".data")
    frame = pd.read_csv(
        path, sep="\t" if is_tab_separated else ",", header=None if is_tab_separated else 0
    ).iloc[:, :3]
    frame = frame.set_axis(["user", "item", "rating"], axis=1)
    held_out, train = np.split(
        np.random.RandomState(0).permutation(len(frame)), [-(-len(frame) * 2 // 5)]
    )
    test, cv = np.split(
        np.random.RandomState(0).permutation(held_out), [-(-len(held_out) * 3 // 5)]
    )
    return [frame.iloc[rows] for rows in (train, cv, test)]


def build_trainset(train):
    return surprise.Dataset.load_from_df(train, surprise.Reader()).build_full_trainset()


def predict_with_surprise(name, trainset, parts):
    algorithm = SURPRISE_MODELS[name]().fit(trainset)
    return [
        np.array([prediction.est for prediction in algorithm.test(part.itertuples(index=False))])
        for part in parts
    ]


def predict_with_study_models(parts):
    """Yield (name, predictions per part) for each model that the study implemented itself."""
    train, ratings = parts[0], parts[0]["rating"].to_numpy(float)
    (users, user_ids), (items, item_ids) = pd.factorize(train["user"]), pd.factorize(train["item"])
    part_indices = [
        (user_ids.get_indexer(p["user"]), item_ids.get_indexer(p["item"])) for p in parts
    ]

    def predict(offset, user_weights, item_weights):
        # The first column is the bias. An unknown id is -1: the row of zeros added here.
        p, q = (np.pad(side, ((0, 1), (0, 0))) for side in (user_weights, item_weights))
        return [
            offset + p[u, 0] + q[i, 0] + (p[u, 1:] * q[i, 1:]).sum(axis=1) for u, i in part_indices
        ]

    yield "mode", [np.full(len(part), train["rating"].mode()[0]) for part in parts]
    means = [
        np.bincount(indices, ratings) / np.bincount(indices) - ratings.mean()
        for indices in (users, items)
    ]
    yield "baseline-mean", predict(ratings.mean(), *(mean[:, None] for mean in means))

    one_hot = [
        scipy.sparse.eye(indices.max() + 1, format="csr")[indices] for indices in (users, items)
    ]
    design = scipy.sparse.hstack([np.ones((len(train), 1)), *one_hot]).tocsr()
    weights = lsmr(design, ratings, damp=REG**0.5)[0]
    offset, biases = weights[0], np.split(weights[1:, None], [len(user_ids)])
    yield "baseline-regression", predict(offset, *biases)

    for name, first_column in [("svd-als1", 1), ("svd-als2", 0)]:
        rng = np.random.RandomState(0)
        p, q = (np.hstack([bias, rng.normal(0, 0.1, (len(bias), 100))]) for bias in biases)
        for _ in range(5):
            for factors, indices, fixed_factors, fixed_indices in [
                (q, items, p, users),
                (p, users, q, items),
            ]:
                for index, rows in pd.Series(indices).groupby(indices).indices.items():
                    design = fixed_factors[fixed_indices[rows]]
                    targets = (
                        ratings[rows] - offset - design[:, 0] - first_column * factors[index, 0]
                    )
                    design[:, 0] = 1
                    factors[index, first_column:] = lsmr(
                        design[:, first_column:], targets, damp=REG**0.5
                    )[0]
        yield name, predict(offset, p, q)


def compute_rmse(part, predictions):
    return float(np.sqrt(np.mean((part["rating"].to_numpy() - predictions) ** 2)))


def main(path, *flags):
    parts = read_and_split(path)
    trainset = build_trainset(parts[0])
    results = {name: predict_with_surprise(name, trainset, parts) for name in SURPRISE_MODELS}
    if "--surprise-only" not in flags:
        results |= predict_with_study_models(parts)
    for name, predictions in results.items():
        print(
            name, *(f"{compute_rmse(*pair):.4f}" for pair in zip(parts, predictions, strict=True))
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
