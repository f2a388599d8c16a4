"""How near the default correction comes to the truth: `python -m bench.truth [section ...]`.

Prints a table for each section, and exits with status 1 if a target is missed; the section `own`
only reports. The reference is a float64 fit to the true values. The plain fit is
`method="average"`, on the rows without a missing cell. `real` needs `ULR_JAX_DATA`.
"""

import argparse
import collections
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

import ulr_jax as ulr
from bench import latent, worlds
from bench.harness import data_file
from bench.uncertainty_figures import framingham, header, quasars, show

PLAIN, CORRECTED = "average", None
KEPLER = ("period", "impact", "duration", "depth", "prad", "insol", "steff", "slogg", "srad")


class Figure(NamedTuple):
    """A number or several, and the name of the status of each fit behind them."""

    value: np.ndarray
    statuses: list[str]


class Verdict(NamedTuple):
    """One row of a table."""

    plain: str
    corrected: str
    must: str
    met: bool
    statuses: list[str]


def reference(study):
    """Newton's fit to the true values, in the layout of `parameters`."""
    design = np.column_stack([study.truth, np.ones(len(study.y))])
    targets = np.eye(int(study.y.max()) + 1)[study.y.astype(int), 1:]
    params = np.zeros((targets.shape[1], design.shape[1]))
    for _ in range(100):
        p = softmax(np.pad(design @ params.T, ((0, 0), (1, 0))), axis=1)[:, 1:]
        weights = p[:, :, None] * (np.eye(len(params)) - p[:, None, :])
        hessian = np.einsum("iab,ij,ik->ajbk", weights, design, design, optimize=True)
        gradient = ((targets - p).T @ design).ravel()
        step = np.linalg.solve(hessian.reshape(params.size, -1), gradient)
        params += step.reshape(params.shape)
        if step @ gradient < 1e-12:
            return params
    raise ArithmeticError("the fit to the true values did not converge")


def parameters(model):
    """(K - 1, d + 1): coefficients and then the intercept, of each class against the first."""
    params = np.column_stack([np.atleast_2d(model.coef), np.atleast_1d(model.intercept)])
    return (params[1:] - params[0] if len(params) > 1 else params).astype(float)


def _usable(X, y, method):
    if method == PLAIN and isinstance(X, ulr.Gaussian):
        complete = ~np.isnan(X.value).any(axis=1)
        return X[complete], y[complete]
    return X, y


def _fit(X, y, method=CORRECTED):
    classes = {"num_classes": int(y.max()) + 1} if y.max() > 1 else {}
    return ulr.fit(*_usable(X, y, method), method=method, **classes)


def mean_figure(measure, world, seeds, method=CORRECTED, **size):
    """The mean over seeds of `measure(model, study)`. `size` may give the world its `rows`."""
    values, statuses = [], []
    for seed in range(seeds):
        study = world(seed, **size)
        model = _fit(study.X, study.y, method)
        values.append(measure(model, study))
        statuses.append(model.status.name)
    return Figure(np.mean(values, axis=0), statuses)


def bias(world, seeds=5, method=CORRECTED, **size):
    """The first coefficient over its reference; then the others' and the intercept's gaps."""

    def measure(model, study):
        ours, true = parameters(model), reference(study)
        ratio = ours[:, 0] @ true[:, 0] / (true[:, 0] @ true[:, 0])
        return np.append(ratio, (ours - true)[:, 1:])

    return mean_figure(measure, world, seeds, method, **size)


def distance(world, seeds=5, method=CORRECTED, **size):
    """The coefficients' distance from the reference, relative to its length."""

    def measure(model, study):
        ours, true = parameters(model)[:, :-1], reference(study)[:, :-1]
        return np.linalg.norm(ours - true) / np.linalg.norm(true)

    return mean_figure(measure, world, seeds, method, **size)


def disagreement(world, twin, seeds=5, method=CORRECTED, **size):
    """The largest gap between coefficients fitted to two ways of writing the same study."""
    gaps, statuses = [], []
    for seed in range(seeds):
        ours, theirs = (_fit(*form(seed, **size)[:2], method) for form in (world, twin))
        gaps.append(abs(parameters(ours) - parameters(theirs))[:, :-1])
        statuses += [ours.status.name, theirs.status.name]
    return Figure(np.max(gaps), statuses)


def leverage(world, seed=0, method=CORRECTED, **size):
    """The most, in standard errors, that calling one reading exact moves the first coefficient.

    It tries the smallest, the median and the largest reading of each class.
    """
    X, y, _ = world(seed, **size)
    model, value = _fit(X, y, method), np.asarray(X.value)
    se, moves, statuses = ulr.summary(model, X, y, plain=False).se[0], [], [model.status.name]
    order = np.argsort(value[:, 0])
    for ranked in (order[y[order]], order[~y[order]]):
        for row in ranked[[0, len(ranked) // 2, -1]]:
            sd = np.array(X.sd)
            sd[row] = 0
            refit = _fit(ulr.Gaussian(value, sd), y, method)
            moves.append(abs(refit.coef[0] - model.coef[0]) / se)
            statuses.append(refit.status.name)
    return Figure(np.max(moves), statuses)


def coverage(world, coef, studies=1000, method=CORRECTED, **size):
    """The share of 95% intervals that hold each of `coef`, among the fits that converged."""

    def measure(model, study):
        table = ulr.summary(model, *_usable(study.X, study.y, method), plain=False)
        low, high = np.asarray(table.low), np.asarray(table.high)
        return np.append((low <= coef) & (coef <= high), model.converged)

    shares, statuses = mean_figure(measure, world, studies, method, **size)
    return Figure(shares[:-1] / shares[-1], statuses)


def cost(world, coef, studies=200, method=CORRECTED, rows=500):
    """The coefficients' RMSE, that of a NumPy fit with one normal population, and their ratio."""

    def measure(model, study):
        value, sd = np.asarray(study.X.value, float), np.asarray(study.X.sd, float)
        normal = latent.numpy_fit(value, np.maximum(sd, 1e-5), study.y, 1e-5)[:-1]
        return np.mean((np.array([model.coef, normal]) - coef) ** 2, axis=1)

    squares, statuses = mean_figure(measure, world, studies, method, rows=rows)
    ours, normal = np.sqrt(squares)
    return Figure(np.array([ours, normal, ours / normal]), statuses)


def held_out_loss(X, y, splits, method=CORRECTED):
    """The test log loss of each (train, test) pair."""
    losses, statuses = [], []
    for train, test in splits:
        model = _fit(X[train], y[train], method)
        losses.append(ulr.logistic_loss(ulr.predict_logit(model, X[test]), y[test]).mean())
        statuses.append(model.status.name)
    return Figure(np.array(losses), statuses)


def kepler(splits=20, method=CORRECTED):
    """Test log losses on the complete rows that are not candidates, with 5,000 to train on."""
    table = pd.read_csv(data_file("uncertain") / "kepler_koi.csv.gz")
    names = [[f"koi_{name}{end}" for name in KEPLER] for end in ("", "_err1", "_err2")]
    table = table[table["koi_disposition"] != "CANDIDATE"].dropna(subset=np.ravel(names))
    value, above, below = (table[columns].to_numpy() for columns in names)
    X = ulr.Gaussian(value, sd_low=abs(below), sd_high=abs(above))
    y = (table["koi_disposition"] == "CONFIRMED").to_numpy()
    orders = (np.random.default_rng(seed).permutation(len(y)) for seed in range(splits))
    return held_out_loss(X, y, (np.split(order, [5000]) for order in orders), method)


def sdss(method=CORRECTED):
    X, y, *split = quasars(data_file("uncertain"))
    return held_out_loss(X, y, [split], method)


def framingham_slope(method=CORRECTED):
    model = _fit(*framingham(data_file("uncertain")), method)
    return Figure(float(model.coef[0]), [model.status.name])


def _numbers(value, form=".3f"):
    return ", ".join(format(number, form) for number in np.atleast_1d(value))


def _judge(figure, must, test, form=_numbers, plain=True):
    ours = figure(method=CORRECTED)
    baseline = form(figure(method=PLAIN).value) if plain else ""
    return Verdict(baseline, form(ours.value), must, bool(test(ours.value)), ours.statuses)


def _judge_bias(world, seeds, within, others=np.inf):
    must = f"within {within:.0%}" + (f"; {others}" if np.isfinite(others) else "")
    return _judge(
        partial(bias, world, seeds),
        must,
        lambda value: abs(value[0] - 1) <= within and np.all(abs(value[1:]) <= others),
        lambda value: f"{value[0]:.3f}; {_numbers(value[1:], '+.3f')}",
    )


def _judge_ceiling(figure, most, what, plain=True):
    """The ceiling is on the figure's last number."""
    return _judge(figure, f"{what} ≤ {most}", lambda v: np.ravel(v)[-1] <= most, plain=plain)


def _judge_coverage(world, coef, studies, most, **size):
    figure, form = partial(coverage, world, coef, studies, **size), partial(_numbers, form=".1%")
    return _judge(figure, f"the first covers 92–{most:.0%}", lambda v: 0.92 <= v[0] <= most, form)


def _judge_collinear(studies):
    world = worlds.collinear
    ratio = _judge_bias(world, studies, 0.06)
    covered = coverage(world, worlds.COLLINEAR_COEF, studies).value[0]
    return ratio._replace(corrected=f"{ratio.corrected}; coverage {covered:.1%}")


def _judge_too_many(world):
    must, plain = "says that the data cannot support it", _numbers(distance(world, 1, PLAIN).value)
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            error, statuses = distance(world, 1)
        except ValueError as refusal:
            return Verdict(plain, f"refused: {refusal}", must, True, [])
    said = [" ".join(str(warning.message).split()) for warning in caught]
    # Running out of steps or precision blames the solver, not the data.
    met = statuses == ["NOT_IDENTIFIED"] or (
        bool(said) and statuses[0] in ("CONVERGED", "SEPARATED")
    )
    return Verdict(plain, "; ".join([f"distance {error:.3f}", *said]), must, met, statuses)


def _judge_kepler(splits):
    plain, (ours, statuses) = kepler(splits, PLAIN).value, kepler(splits)
    worst = np.max(ours - plain)
    met = ours.mean() < plain.mean() and worst <= 0.01 and set(statuses) == {"CONVERGED"}
    must = "a lower mean log loss; no split over +0.01; all converged"
    corrected = f"{ours.mean():.3f}; worst split {worst:+.3f}"
    return Verdict(f"{plain.mean():.3f}", corrected, must, bool(met), statuses)


# A section yields the name of each row and a function that computes it. Its docstring is the
# table's caption. `seeds` and `studies` are None unless the command line gives them.


def _one(seeds, studies):
    """x's coefficient over the reference; then the gaps of z's and of the intercept."""
    for name, world in worlds.ONE_COLUMN.items():
        yield name, partial(_judge_bias, world, seeds or 5, 0.06, 0.06)


def _proportional(seeds, studies):
    """Errors that grow with the reading: x's coefficient over the reference; the other gaps."""
    for name, world in worlds.PROPORTIONAL.items():
        yield name, partial(_judge_bias, world, seeds or 5, 0.08)
    figure = partial(leverage, worlds.PROPORTIONAL["30% lognormal"])
    yield "one sd set to 0", partial(_judge_ceiling, figure, 1, "standard errors moved", False)


def _six(seeds, studies):
    """Six lognormal columns: the relative distance from the reference."""
    for name, world in worlds.SIX_COLUMNS.items():
        yield name, partial(_judge_ceiling, partial(distance, world, seeds or 5), 0.06, "distance")


def _edges(seeds, studies):
    """Awkward input. Unless the target says otherwise: the first ratio; then the other gaps."""
    edges, seeds = worlds.EDGES, seeds or 5
    twins = dict.fromkeys(("sentinel cells", "huge error bars"), "missing cells")
    twins |= dict.fromkeys(("top to 999", "top to 99999"), "top to infinity")
    for name, twin in twins.items():
        figure = partial(disagreement, edges[name], edges[twin], seeds)
        yield name, partial(_judge_ceiling, figure, 0.02, f"gap from '{twin}'")
    for name, world in worlds.HIDDEN_TAILS.items():
        yield name, partial(_judge_bias, world, seeds, 0.1)
    name = "97% below a limit"
    yield name, partial(_judge_bias, edges[name], seeds, 0.15, 0.15)
    yield "collinear", partial(_judge_collinear, studies or 200)
    for name in ("2 read twice", "10 read twice"):
        yield name, partial(_judge_coverage, edges[name], worlds.PAIR_COEF, studies or 1000, 1)
    yield "200 columns", partial(_judge_too_many, edges["200 columns"])


def _cost(seeds, studies):
    """Normal populations of 500 rows: the RMSE, that of a one-normal NumPy fit, and the ratio."""
    cases = {
        "one noisy column": (worlds.ONE_COLUMN["normal"], [1, worlds.Z_COEF]),
        "two noisy columns": (worlds.normal_columns, worlds.PAIR_COEF),
        "six noisy columns": (
            partial(worlds.normal_columns, coef=worlds.SIX_COEF),
            worlds.SIX_COEF,
        ),
    }
    for name, (world, coef) in cases.items():
        yield (
            name,
            partial(_judge_ceiling, partial(cost, world, coef, studies or 200), 1.1, "ratio"),
        )


def _coverage(seeds, studies):
    """How often 95% intervals hold the coefficients of x and z, in studies of 2,000 rows."""
    slopes = {"normal": 1, "lognormal 1": 1, "30% normal": worlds.POSITIVE_SLOPE}
    for name, slope in (slopes | {"missing by label": 1}).items():
        world, coef = (worlds.ONE_COLUMN | worlds.PROPORTIONAL)[name], [slope, worlds.Z_COEF]
        yield name, partial(_judge_coverage, world, coef, studies or 1000, 0.97, rows=2000)


def _real(seeds, studies):
    """Published data."""
    yield "kepler", partial(_judge_kepler, seeds or 20)
    yield "sdss", partial(_judge_ceiling, sdss, 0.13, "test log loss")
    must = "W's coefficient within 0.1 of 1.95"
    yield "framingham", partial(_judge, framingham_slope, must, lambda v: abs(v - 1.95) <= 0.1)


def _own(seeds, studies):
    """Further worlds, for the record: the first coefficient's ratio; then the other gaps."""
    for name, world in (worlds.OWN | worlds.FURTHER).items():
        yield name, partial(_judge_bias, world, seeds or 5, 0.08)


SECTIONS = {
    section.__name__.lstrip("_"): section
    for section in (_one, _proportional, _six, _edges, _cost, _coverage, _real, _own)
}


def _table(section, rows):
    """Prints one section, and returns the names of the rows that miss their target."""
    print(f"\n### {section}\n\n{SECTIONS[section].__doc__}")
    header("World", "Plain", "Corrected", "Must", "Met", "Statuses")
    missed = []
    for name, judge in rows.items():
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            *cells, met, statuses = judge()
        counts = ", ".join(f"{n} {status}" for status, n in collections.Counter(statuses).items())
        show(name, *cells, "yes" if met else "**no**", counts)
        if not met and section != "own":
            missed.append(f"{section}: {name}")
    return missed


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.truth", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"by default all of: {', '.join(SECTIONS)}")
    parser.add_argument("--seeds", type=int, help="by default 5, and 20 splits of Kepler")
    parser.add_argument("--studies", type=int, help="by default 1,000 for coverage, or else 200")
    parser.add_argument("--only", action="append", metavar="NAME", help="rows whose name holds it")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    tables = {
        section: {
            name: judge
            for name, judge in SECTIONS[section](options.seeds, options.studies)
            if any(part in name for part in options.only or [""])
        }
        for section in options.sections or SECTIONS
    }
    if not any(tables.values()):
        parser.error(f"no row's name holds {' or '.join(options.only)}")
    if missed := [name for item in tables.items() if item[1] for name in _table(*item)]:
        raise SystemExit(f"\nMissed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
