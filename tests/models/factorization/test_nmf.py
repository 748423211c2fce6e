import cfbench
from cfbench.models.output_checks import predict_and_validate
from tests.support import build_fitted_model, build_train_and_pairs


def test_biased_nmf_does_not_diverge_on_movielens(find_real_data):
    train, pairs = build_train_and_pairs(find_real_data("ml-100k.data"))
    for seed in range(8):
        predictions = predict_and_validate(
            build_fitted_model("nmf-biased", train, seed=seed), pairs, (1, 5), False
        )
        assert predictions.max() < 8


def test_nmf_outperforms_mode_on_a_ten_point_scale(find_real_data):
    models = ["mode", "nmf", "nmf-biased"]
    result = cfbench.run(data=find_real_data("movietweetings-100k.dat"), models=models)
    assert result.leaderboard["model"].tolist() == models[::-1]
