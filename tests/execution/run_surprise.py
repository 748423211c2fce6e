"""Usage: run_surprise.py SPLITS OUTPUT. Predict exported splits without importing cfbench."""

import sys
from pathlib import Path

import pandas as pd
import surprise

for directory in Path(sys.argv[1]).iterdir():
    parts = {
        path.stem: pd.read_csv(path, dtype={"user": str, "item": str})
        for path in directory.glob("*.csv")
    }
    train = surprise.Dataset.load_from_df(parts.pop("train").iloc[:, :3], surprise.Reader())
    algorithm = surprise.SVD(random_state=int(directory.name.split("-")[-2]))
    algorithm.fit(train.build_full_trainset())
    rows = pd.concat(parts.values()).iloc[:, :3].itertuples(index=False)
    pd.DataFrame(algorithm.test(rows)).to_csv(
        Path(sys.argv[2], f"{directory.name}.csv"), index=False
    )
