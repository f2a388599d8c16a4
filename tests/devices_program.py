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

import numpy as np
import scipy.sparse as sp
from cases import simulate
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import ulr_jax as ulr
from ulr_jax.fitting import fit_task, prepare
from ulr_jax.fitting.sharding import shard_rows

KEY = jax.random.key(0)
MESH = jax.make_mesh((2, jax.device_count() // 2), ("a", "b"))
X, Y = simulate(rows=1203, columns=4)
SD = np.random.default_rng(0).uniform(0.1, 0.5, X.shape)
KINDS = {"dense": X, "sparse": sp.csr_array(X * (abs(X) > 1)), "uncertain": ulr.Gaussian(X, SD)}


def compare(function, fields, *arguments, exact=(), **options):
    one, many = (function(*arguments, mesh=mesh, **options) for mesh in (None, MESH))
    assert not np.any(many.status)
    for name in fields:
        assert_allclose(getattr(many, name), getattr(one, name), rtol=1e-3, atol=2e-4)
    for name in exact:
        assert_array_equal(getattr(many, name), getattr(one, name))


def fits():
    for features in KINDS.values():
        compare(ulr.fit, ("coef", "intercept"), features, Y, l2=1e-3, standardize=True)
    compare(ulr.fit, ("coef",), KINDS["sparse"], Y, l1=1e-3, solver="nonlinear-cg")
    placed = jax.device_put(X[:1200], NamedSharding(MESH, PartitionSpec(("a", "b"))))
    assert_allclose(ulr.fit(placed, Y[:1200]).coef, ulr.fit(X[:1200], Y[:1200]).coef, rtol=1e-3)


def longest_exchange(lowered):
    pattern = r"= (.*) (?:all-reduce|all-gather|all-to-all|collective-permute)(?:-start)?\("
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(re.findall(pattern, lowered.compile().as_text())))
    return max(int(size) for shape in shapes for size in shape.split(","))


def traffic():
    """No exchange between devices may be as long as one device's rows."""
    for name in ("dense", "sparse"):
        task = shard_rows(prepare(KINDS[name], Y, l2=1e-3, mesh=MESH).task)
        assert longest_exchange(jax.jit(fit_task).lower(task)) < 100, name
    # A mixture exchanges sums over its hundreds of parameters, so it takes more rows to tell.
    rows = np.arange(8 * 7001) % len(Y)
    task = shard_rows(prepare(KINDS["uncertain"][rows], Y[rows], l2=1e-3, mesh=MESH).task)
    assert longest_exchange(jax.jit(fit_task).lower(task)) < 1000
    # Under the caller's `jit`, with enough rows for a pilot fit and for a Hessian in blocks.
    x, y = np.resize(X, (8 * 5003, X.shape[1])), np.resize(Y, 8 * 5003)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))
    placed = jax.device_put((x, y), NamedSharding(mesh, PartitionSpec("rows")))
    fit = jax.jit(lambda x, y: ulr.fit(x, y).coef)
    assert longest_exchange(fit.lower(*placed)) < 100
    assert_allclose(fit(*placed), ulr.fit(x, y).coef, rtol=1e-3)


def batches():
    x, y = X[:150], Y[:150]
    for repeats in (1, 11):
        compare(
            ulr.cross_validate,
            ("coef", "logits"),
            KEY,
            x,
            y,
            l2=0.01,
            repeats=repeats,
            exact=["fold_ids"],
        )
    compare(ulr.sweep, ("log_loss",), KEY, x, y, repeats=9, folds=3, samples=10, exact=["fold_ids"])
    compare(ulr.bootstrap, ("coef",), KEY, x, y, draws=21, l2=0.01)


def hosts():
    compare(ulr.fit, ("coef",), X, Y, l2=1e-3)
    compare(ulr.cross_validate, ("coef",), KEY, X, Y, l2=0.01, repeats=5, exact=["fold_ids"])
    # Each process holds only its own half of the rows.
    own = np.split(X[:1200].astype(np.float32), 2)[jax.process_index()]
    rows = jax.make_array_from_process_local_data(
        NamedSharding(MESH, PartitionSpec(("a", "b"))), own
    )
    assert_allclose(ulr.fit(rows, Y[:1200]).coef, ulr.fit(X[:1200], Y[:1200]).coef, rtol=1e-3)


{"fits": fits, "traffic": traffic, "batches": batches, "hosts": hosts}[sys.argv[1]]()
