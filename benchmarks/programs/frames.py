"""Everyday pandas: grouping, joining, sorting and CSV."""

import io

import numpy as np
import pandas as pd

random, rows = np.random.default_rng(0), 150_000
table = pd.DataFrame(
    {"key": random.integers(0, 1000, rows), "tag": random.choice(list("abc"), rows), "x": random.random(rows)}
)
for _ in range(2):
    table.groupby(["key", "tag"]).x.agg(["mean", "std"])
    table.merge(table.groupby("key").x.sum().reset_index(), on="key").sort_values("x_x")
    pd.read_csv(io.StringIO(table.to_csv()))
    table.groupby("key").x.apply(lambda group: group.median())
