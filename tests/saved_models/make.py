"""Saves one model of each kind in the current file format, with its predictions.

Run it once when `FORMAT_VERSION` rises. The folders of earlier versions stay as they are: the
tests check that they still load and predict the same.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import ulr_jax as ulr
from ulr_jax import frames
from ulr_jax.fitting.storage import FORMAT_VERSION

MODELS = {
    "plain": ({"label": "sick", "features": ["dose", "site"]}, {"l1": 0.01, "standardize": True}),
    "multiclass": ({"label": "grade", "features": ["dose", "site"]}, {"l2": 0.01}),
    "uncertain": (
        {
            "label": "sick",
            "features": ["dose", "lead", "pressure", "site"],
            "sd": {"dose": "dose_sd"},
            "replicates": {"pressure": ["pressure1", "pressure2"]},
        },
        {},
    ),
    "designs": (
        {
            "label": "sick",
            "features": ["dose", "pressure1"],
            "validated": {"pressure1": "true_pressure"},
            "reliability": {"dose": 0.8},
        },
        {},
    ),
    "terms": (
        {"label": "sick", "features": ["dose", "site"], "sd": {"dose": "dose_sd"}},
        {"terms": "ns(dose, df=2) + site + I(dose > 0):site", "l2": 0.01},
    ),
}


def simulate(rows=300):
    rng = np.random.default_rng(0)
    dose, pressure, log_lead = rng.normal(size=(3, rows))
    sd, risk = rng.uniform(0.1, 0.8, rows), dose - pressure + rng.logistic(size=rows)
    table = {
        "dose": dose + sd * rng.normal(size=rows),
        "dose_sd": sd,
        "lead": np.where(log_lead < -0.7, "<0.5", np.exp(log_lead).round(2).astype(str)),
        "pressure1": 120 + 10 * pressure + 5 * rng.normal(size=rows),
        "pressure2": 120 + 10 * pressure + 5 * rng.normal(size=rows),
        "site": rng.choice(["hill", "town"], rows),
        "sick": np.where(risk + 0.3 * np.exp(log_lead) > 0, "yes", "no"),
        "grade": np.array(["low", "middle", "high"])[np.digitize(risk, [-1, 1])],
    }
    table["true_pressure"] = np.where(np.arange(rows) % 3 == 0, 120 + 10 * pressure, np.nan)
    return pd.DataFrame(table).round(3)


def main():
    folder = Path(__file__).parent / f"version{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    table = simulate()
    new = table.head(12)
    new.to_csv(folder / "rows.csv", index=False)
    for name, (description, options) in MODELS.items():
        columns = frames.describe(table, **description)
        X, y = columns.features(table), columns.labels(table)
        model = ulr.fit(X, y, num_classes=columns.label.num_classes, **options)
        frames.save(folder / f"{name}.ulr", model, columns)
        np.savetxt(folder / f"{name}.txt", ulr.predict_proba(model, columns.features(new)), "%.7f")


if __name__ == "__main__":
    main()
