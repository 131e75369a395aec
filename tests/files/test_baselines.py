"""The baselines that keep the summary from crediting the graph with the features' gain."""

import re

import pandas as pd
import pytest


@pytest.mark.parametrize("command", ["classify", "regress"])
def test_trees_find_an_interaction_that_the_linear_baseline_misses(run, rng, command):
    table = pd.DataFrame(rng.choice([-1.5, -1, 1, 1.5], (320, 2)), columns=["a", "b"])
    table["y"] = (table.a * table.b > 0).astype(int)
    table.to_csv("nodes.csv", index=False)
    options = "--max-iter 2 --n-layers 0 --folds 2 --no-report"
    printed = run(f"{command} nodes.csv --label y {options}")
    linear, trees = (
        float(value) / (100 if percent else 1)
        for value, percent in re.findall(r"features alone: ([-\d.]+)(%?)", printed)
    )
    assert linear < 0.7 and trees > 0.95
