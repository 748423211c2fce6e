"""A plug-in that logs its fits, and blocks on `gated_seed` while the gate file exists."""

import os
import time
from pathlib import Path

import numpy as np

import cfbench


class GateParameters(cfbench.Parameters):
    directory: str
    gated_seed: int = 2


class GatedModel(cfbench.Model):
    Params = GateParameters

    def fit(self, ratings):
        directory = Path(self.params.directory)
        with (directory / "fits.log").open("a") as log:
            log.write(f"{self.seed} {os.getpid()}\n")
        if (directory / "broken").exists():
            raise MemoryError
        deadline = time.monotonic() + 60
        while self.seed == self.params.gated_seed and (directory / "gate").exists():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        self.mean = ratings.mean

    def predict(self, pairs):
        return np.full(len(pairs), self.mean)
