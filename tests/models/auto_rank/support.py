from cfbench.config.data import DataSettings
from cfbench.config.split import parse_split
from cfbench.data.loading import load_dataset
from cfbench.splitting.validation import Validation
from tests.support import build_fitted_model, build_split

N_ITEMS = 200


def build_implicit_split(frame, kind, **ranking):
    settings = DataSettings(path="frame", feedback="implicit")
    return build_split(load_dataset(settings, parse_split(kind), frame), kind, **ranking)


def fit_with_validation(split, name="auto-rank"):
    return build_fitted_model(name, split.train, validation=Validation.from_split(split))
