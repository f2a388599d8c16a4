"""Compares work spread over devices with the same work on one. Run by test_devices.py."""

import re
import sys

import jax

if sys.argv[1] == "hosts":
    address = f"127.0.0.1:{sys.argv[2]}"
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(sys.argv[3]),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
else:
    jax.config.update("jax_num_cpu_devices", 8)

from unittest import mock

import numpy as np
import scipy.sparse as sp
from cases import simulate
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import ulr_jax as ulr
from ulr_jax.programs import recorded

KEY = jax.random.key(0)
MESH = jax.make_mesh((2, jax.device_count() // 2), ("a", "b"))
BY_ROWS = NamedSharding(MESH, PartitionSpec(("a", "b")))
X, Y = simulate(rows=1203, columns=4)
SHARE = 151  # Of each of 8 devices. It is a prime, so no other size is a multiple of it.


def compare(function, fields, *arguments, exact=(), **options):
    """Returns the stages that the call with a mesh ran."""
    one = function(*arguments, **options)
    with recorded() as calls:
        many = function(*arguments, mesh=MESH, **options)
    assert not np.any(many.status)
    for name in fields:
        assert_allclose(getattr(many, name), getattr(one, name), rtol=1e-3, atol=2e-4)
    for name in exact:
        assert_array_equal(getattr(many, name), getattr(one, name))
    return calls


def exchanged(lowered):
    """The length of every axis of what the devices send each other."""
    pattern = r"= (.*) (?:all-reduce|all-gather|all-to-all|collective-permute)(?:-start)?\("
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(re.findall(pattern, lowered.compile().as_text())))
    return {int(size) for shape in shapes for size in shape.split(",")}


def fits():
    """Rows are split, and never leave their device."""
    sd = np.random.default_rng(0).uniform(0.1, 0.5, X.shape)
    for features, options in [
        (X, {"l2": 1e-3}),
        (sp.csr_array(X * (abs(X) > 1)), {"l1": 1e-3, "solver": "nonlinear-cg"}),
        (ulr.Gaussian(X, sd), {"l2": 1e-3}),
    ]:
        calls = compare(ulr.fit, ("coef", "intercept"), features, Y, standardize=True, **options)
        lengths = set().union(*(exchanged(call.lower()) for call in calls))
        assert lengths and all(length % SHARE and length < 1000 for length in lengths), lengths
    # Under the caller's `jit`, with enough rows for a pilot fit and for a Hessian in blocks.
    x, y = np.resize(X, (8 * 5003, X.shape[1])), np.resize(Y, 8 * 5003)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))
    placed = jax.device_put((x, y), NamedSharding(mesh, PartitionSpec("rows")))
    fit = jax.jit(lambda x, y: ulr.fit(x, y).coef)
    assert_allclose(fit(*placed), ulr.fit(x, y).coef, rtol=1e-3)
    assert max(exchanged(fit.lower(*placed))) < 100


def placement():
    """Results stay on the device of the features, wherever the labels are."""
    device, x = jax.devices()[3], X.astype(np.float32)
    placed, labels = jax.device_put(x, device), jax.device_put(Y, jax.devices()[5])
    model, expected = ulr.fit(placed, labels), ulr.fit(x, Y)
    assert_array_equal(model.coef, expected.coef)
    for result in (model.coef, ulr.predict_proba(model, x), ulr.predict_proba(expected, placed)):
        assert result.committed and result.devices() == {device}
    assert_array_equal(ulr.summary(model, placed, labels).se, ulr.summary(expected, x, Y).se)
    assert ulr.Gaussian(placed, 0.1).value.devices() == {device}


def batches():
    """With one repeat the folds are shared out; `hosts` shares out the repeats."""
    x, y = X[:150], Y[:150]
    compare(ulr.cross_validate, ("coef", "logits"), KEY, x, y, l2=0.01, exact=["fold_ids"])
    compare(ulr.sweep, ("log_loss",), KEY, x, y, repeats=9, folds=3, samples=10, exact=["fold_ids"])
    compare(ulr.bootstrap, ("coef",), KEY, x, y, draws=21, l2=0.01)


def hosts():
    # This is how `jax.device_put` would send every host's rows to all the others.
    with mock.patch("jax.experimental.multihost_utils.process_allgather") as gather:
        compare(ulr.fit, ("coef",), X, Y, l2=1e-3)
    gather.assert_not_called()
    compare(ulr.cross_validate, ("coef",), KEY, X, Y, l2=0.01, repeats=5, exact=["fold_ids"])
    # Each process holds only its own half of the rows.
    own = np.split(X[:1200].astype(np.float32), 2)[jax.process_index()]
    rows = jax.make_array_from_process_local_data(BY_ROWS, own)
    assert_allclose(ulr.fit(rows, Y[:1200]).coef, ulr.fit(X[:1200], Y[:1200]).coef, rtol=1e-3)


checks = {"fits": fits, "placement": placement, "batches": batches, "hosts": hosts}
checks[sys.argv[1]]()
