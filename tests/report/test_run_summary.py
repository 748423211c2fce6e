import re


def test_narrow_terminal_prints_standard_deviations_below_the_means(cli, ratings, monkeypatch):
    def run_at_width(width):
        monkeypatch.setenv("COLUMNS", str(width))
        return cli.run("seed: [0, 1]\nmodels: [popular]").out

    wide, narrow = run_at_width(200), run_at_width(80)
    assert max(len(line) for line in narrow.splitlines() if "0." in line) <= 80
    assert len(re.findall(r"\d ± \d", wide)) == 11  # Ten metrics, and NDCG on warm users.
    assert sorted(re.findall(r"\d\.\d+", wide)) == sorted(re.findall(r"\d\.\d+", narrow))
