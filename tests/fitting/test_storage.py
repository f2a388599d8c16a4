import dataclasses
import io
import itertools
import json
import pickle
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import ulr_jax as ulr
from ulr_jax import frames
from ulr_jax.fitting.storage import FORMAT_VERSION, load, load_with_metadata, save

SAVED = Path(__file__).parents[1] / "saved_models"
DATES = np.array([[2460000.0], [2460000.0], [2460000.1], [2460000.1]])


@pytest.fixture(scope="module")
def model():
    return ulr.fit(pd.DataFrame(DATES, columns=["día"]), [2, 4, 2, 4], weights=[30, 10, 10, 30])


def assert_same(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize(
    ("version", "name"),
    [
        *itertools.product(range(1, FORMAT_VERSION + 1), ["plain", "multiclass", "uncertain"]),
        *itertools.product(range(3, FORMAT_VERSION + 1), ["terms", "designs"]),
    ],
)
def test_files_of_every_version_still_predict(version, name, tmp_path):
    folder = SAVED / f"version{version}"
    model, columns = frames.load(folder / f"{name}.ulr")
    found = ulr.predict_proba(model, columns.features(pd.read_csv(folder / "rows.csv")))
    np.testing.assert_allclose(found, np.loadtxt(folder / f"{name}.txt"), atol=1e-4)
    frames.save(tmp_path / "again.ulr", model, columns)
    again = frames.load(tmp_path / "again.ulr")
    assert_same(model, again[0])
    assert again[1] == columns


def test_a_round_trip_loses_nothing(model, tmp_path):
    save(tmp_path / "m", model, metadata={"trial": [7]})
    loaded, metadata = load_with_metadata(tmp_path / "m")
    assert_same(model, loaded)
    assert loaded.status is ulr.Status.CONVERGED and metadata == {"trial": [7]}
    np.testing.assert_allclose(ulr.predict_proba(loaded, DATES)[1:3], [0.25, 0.75], atol=1e-4)
    assert ulr.predict(loaded, DATES).tolist() == [2, 2, 4, 4]
    with pytest.raises(ValueError, match="saved without columns"):
        frames.load(tmp_path / "m")


def test_a_batch_of_models(model, tmp_path):
    batch = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model)
    save(tmp_path / "m", batch)
    np.testing.assert_array_equal(load(tmp_path / "m")[1].coef, model.coef)


def test_a_failed_save_keeps_the_old_file(model, tmp_path):
    (tmp_path / "m").write_text("old")
    with pytest.raises(ValueError, match="holds a range"):
        save(tmp_path / "m", dataclasses.replace(model, population=range(3)))
    with pytest.raises(TypeError):
        save(tmp_path / "m", model, metadata={"no": object()})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_damage_never_loads_as_another_model(model, tmp_path):
    path = tmp_path / "m.ulr"
    save(path, model)
    whole = path.read_bytes()
    for at in np.random.default_rng(0).integers(2, len(whole), 60):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match=r"m\.ulr: .*truncated"):
            load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            loaded = load(path)
        except ValueError as error:
            assert "m.ulr: " in str(error)
        else:  # Some bytes, such as a zip's dates, do not matter.
            assert_same(model, loaded)


def test_foreign_files(model, tmp_path):
    np.savez(tmp_path / "arrays.npz", coef=model.coef)
    (tmp_path / "pickled").write_bytes(pickle.dumps({"coef": 1}))
    (tmp_path / "empty").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"{path.name}: not a ulr_jax model file"):
            load(path)


def rewritten(model, path, change=lambda manifest: None, **members):
    save(path, model)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | members
    change(manifest := json.loads(members["model.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest.update(version=FORMAT_VERSION + 1),
        lambda manifest: manifest["model"].update({"class": "pathlib.Path"}),
        lambda manifest: manifest["model"]["fields"].update(novelty=1),
    ],
)
def test_newer_files_ask_for_an_upgrade(model, tmp_path, change):
    with pytest.raises(ValueError, match="upgrade ulr-jax"):
        load(rewritten(model, tmp_path / "m", change))


def test_pickled_arrays_are_refused(model, tmp_path):
    np.save(stream := io.BytesIO(), np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        load(rewritten(model, tmp_path / "m", **{"0.npy": stream.getvalue()}))


def test_version_1_keeps_its_options():
    old, new = (load(SAVED / f"version{version}/plain.ulr") for version in (1, 2))
    assert jax.tree.structure(old) == jax.tree.structure(new)
    assert old.spec.standardize and old.l1 == np.float32(0.01) and old.solver == "proximal-newton"
    np.testing.assert_allclose(old.centred_intercept, new.centred_intercept, atol=1e-3)


def test_a_null_field_is_damage(model, tmp_path):
    optional = {"objective", "duality_gap", "population", "feature_names"}
    for name in {field.name for field in dataclasses.fields(model)} - optional:
        path = rewritten(
            model, tmp_path / "m", lambda m, n=name: m["model"]["fields"].update({n: None})
        )
        with pytest.raises(ValueError, match="damaged"):
            load(path)


@pytest.mark.parametrize(
    "change", [{"coef": np.zeros(2)}, {"intercept": np.zeros(1)}, {"feature_names": ("a", "b")}]
)
def test_a_wrong_length_is_damage(model, tmp_path, change):
    save(tmp_path / "m", dataclasses.replace(model, **change))
    with pytest.raises(ValueError, match=f"damaged .its {next(iter(change))}"):
        load(tmp_path / "m")
