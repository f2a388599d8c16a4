"""The options that declare study designs, in `frames` and on the command line."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ulr_jax as ulr
from ulr_jax import frames
from ulr_jax.cli import arguments, inputs

NAN = np.nan
TABLE = pd.DataFrame(
    {
        "ffq": [3.0, 4, 5, 6, 7],
        "diary": [NAN, 2, NAN, 3, 4],
        "told": ["Yes", "No", "No", None, "Yes"],
        "assay": [None, "No", "Yes", "Yes", "Yes"],
        "smokes": ["never", "ever", "ever", "never", None],
        "score": [1.0, 2, 3, 4, NAN],
        "salt": [2.0, 1, 2, 1, NAN],
        "bmi1": [20.0, 21, 22, 23, NAN],
        "bmi2": [20.0, 24, 22, 25, NAN],
        "arm": ["a", "b", "a", "b", None],
        "sick": ["no", "yes", "no", "yes", None],
    }
)
OPTIONS = {
    "validated": {"ffq": "diary", "told": "assay"},
    "misclassified": {"smokes": ("80%", 0.9)},
    "reliability": {"score": 0.7},
    "sd": {"salt": 0.5},
    "df": {"salt": 30},
    "draws": {"bmi": ["bmi1", "bmi2"]},
    "used_label": False,
}
FLAGS = (
    "--validated ffq=diary --validated told=assay --misclassified smokes=80%,0.9 --reliability"
    " score=0.7 --sd salt=0.5 --df salt=30 --draws bmi=bmi1,bmi2 --no-used-label"
)


def test_each_option_gives_its_kind_and_an_outside_row_needs_no_more():
    data = frames.training_data(TABLE, label="sick", drop_incomplete=True, **OPTIONS)
    assert data.X.columns == ("ffq", "told=Yes", "smokes=ever", "score", "salt", "bmi", "arm=b")
    assert_array_equal(data.y, [0, 1, 0, 1, NAN])
    assert "outside validation study, having no sick: 1 rows" in data.notes[-1]
    validated, misread, score, salt, draws, arm = data.X.parts
    assert validated.binary == (False, True) and not draws.used_label
    assert_array_equal(validated.reading[:, 1], [1, 0, 0, NAN, 1])
    assert_array_equal(validated.truth.T, [TABLE.diary, [NAN, 0, 1, 1, 1]])
    assert_array_equal(misread.value[:4, 0], [0, 1, 1, 0])
    assert (misread.sensitivity[0, 0], score.reliability[0], salt.df[0]) == (0.8, 0.7, 30)
    assert_array_equal(arm.value[:, 0], [0, 1, 0, 1, NAN])

    # Rows to predict need no truth, and a saved description makes the same features.
    saved = frames.Columns.from_dict(data.columns.to_dict())
    new = saved.features(TABLE[:4].drop(columns=["diary", "assay", "sick"])).parts[0]
    assert saved == data.columns and new.binary == (False, True) and np.isnan(new.truth).all()


def test_the_command_line_declares_the_same(tmp_path):
    TABLE.to_csv(path := tmp_path / "study.csv", index=False)
    data = inputs.read_training_data(
        arguments.parse(["fit", str(path), "--label", "sick", *FLAGS.split()])
    )
    assert data.columns == frames.describe(TABLE, label="sick", **OPTIONS)
    words = "--label sick --replicates bmi=bmi1,bmi2 --features bmi --unordered --drop-incomplete"
    X = inputs.read_training_data(arguments.parse(["cv", str(path), *words.split()])).X
    assert isinstance(X, ulr.Replicates) and not X.visits


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"used_label": None}, "--used-label"),
        ({"df": {"score": 30}}, "df is for a column with an sd"),
        ({"df": {"salt": "many"}}, "must be a number"),
        ({"reliability": {"score": 70}}, "must be a share"),
        ({"misclassified": {"smokes": (0.8,)}}, "must name 2"),
        ({"misclassified": {"diary": (0.8, 0.9)}}, "must hold two categories"),
        ({"limits": {"ffq": 1}}, "two kinds of uncertainty"),
        ({"validated": {}}, "row 4, column 'sick': an empty cell is not a label"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        frames.describe(TABLE, label="sick", **OPTIONS | changes)
