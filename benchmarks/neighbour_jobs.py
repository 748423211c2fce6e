"""k-NN jobs for cfbench and LensKit, with 40 neighbours on mean-centred ratings.

The similarities are each library's default: MSD for cfbench, and the cosine for LensKit.
"""

import json
import sys

import numpy as np
import pandas as pd

from benchmarks.measurement import time_call
from benchmarks.rating_jobs import RatingTask, build_model
from cfbench._runtime.context import open_task_context
from cfbench._runtime.resources import get_available_cores

_USER_SAMPLE_SIZE = 2000


def time_cfbench_knn(path, side):
    split = RatingTask(path)

    def fit_and_predict(pairs):
        model = build_model("knn-means", sim_options={"user_based": side == "user"})
        model.fit(split.train)
        return model.predict(pairs)

    with open_task_context(side):
        # Warm-up on a sample of the pairs: compiles the kernels.
        fit_and_predict(split.test.select_rows(split.test.users % 30 + split.test.items % 30 < 12))
        return split.build_result(*time_call(lambda: fit_and_predict(split.test)))


def time_lenskit_knn(path, side):
    """Time LensKit's k-NN. With side="user", extrapolate the time from a sample of the users."""
    from lenskit import batch
    from lenskit.data import ItemListCollection, from_interactions_df
    from lenskit.knn import ItemKNNScorer, UserKNNScorer
    from lenskit.pipeline import predict_pipeline

    split = RatingTask(path)
    train, test = (
        pd.DataFrame({"user_id": pairs.users, "item_id": pairs.items})
        for pairs in (split.train, split.test)
    )
    dataset = from_interactions_df(train.assign(rating=split.train.values))
    stride = max(split.train.n_users // _USER_SAMPLE_SIZE, 1) if side == "user" else 1
    queries = ItemListCollection.from_df(test[test["user_id"] % stride == 0], "user_id")
    scorer = (UserKNNScorer if side == "user" else ItemKNNScorer)(max_nbrs=40)
    pipeline = predict_pipeline(scorer, fallback=False)
    fit_time, _ = time_call(lambda: pipeline.train(dataset))
    predict_time, predictions = time_call(
        lambda: batch.predict(pipeline, queries, n_jobs=get_available_cores())
    )
    if stride > 1:
        seconds = fit_time.seconds + stride * predict_time.seconds
        return {"seconds": seconds, "output": f", scaled up from one user in {stride}"}
    scores = test.merge(predictions.to_df(), how="left")["score"].to_numpy(float)
    result = split.build_result(fit_time, np.nan_to_num(scores, nan=split.train.mean))
    return {**result, "seconds": fit_time.seconds + predict_time.seconds, "output": ""}


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
