"""Writes the two made-up tables that the manual uses. No real house or loan is in them."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit


def houses(rng: np.random.Generator, n: int = 80) -> pd.DataFrame:
    """A garden adds nothing to the price, except that two estates have both in plenty."""
    size = rng.uniform(50, 200, n).round()
    age = rng.integers(0, 90, n)
    garden = rng.uniform(0, 300, n).round()
    price = 60 + 3 * size - 0.8 * age + rng.normal(0, 35, n)
    estates = [16, 51]
    garden[estates] = [900, 1100]
    price[estates] += [260, 330]
    columns = {
        "house": [f"H{number:02}" for number in range(1, n + 1)],
        "size": size,
        "rooms": (size / 30 + rng.normal(0, 0.7, n)).round().clip(1),
        "age": age,
        "garden": garden,
        "price": price.round(),
    }
    return pd.DataFrame(columns).convert_dtypes()


def loans(rng: np.random.Generator, branches: int = 40, each: int = 10) -> pd.DataFrame:
    """The loans of one branch share some of their risk, and some of their interest rate."""
    n = branches * each
    branch = np.repeat(np.arange(branches), each)
    income = rng.lognormal(3.8, 0.35, n)
    debt = income * rng.uniform(0.1, 1.2, n)
    rate = 5 + rng.normal(0, 1, branches)[branch] + rng.normal(0, 0.3, n)
    branch_risk = rng.normal(0, 0.8, branches)[branch]
    risk = expit(-3 + 3 * debt / income + 0.5 * (rate - 5) + branch_risk)
    columns = {
        "loan": [f"L{number:03}" for number in range(1, n + 1)],
        "branch": [f"B{number + 1:02}" for number in branch],
        "income": income.round(1),
        "debt": debt.round(1),
        "rate": rate.round(2),
        "defaulted": np.where(rng.random(n) < risk, "yes", "no"),
    }
    return pd.DataFrame(columns)


if __name__ == "__main__":
    for make in (houses, loans):
        path = Path(__file__).with_name(f"{make.__name__}.csv")
        make(np.random.default_rng(0)).to_csv(path, index=False, lineterminator="\n")
