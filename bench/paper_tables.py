"""Prints the tables of docs/paper.md: `python -m bench.paper_tables`."""

import jax
import numpy as np

import ulr_jax as ulr
from ulr_jax.datasets import PAPER_SETS, paper_set

KEY, REPEATS = jax.random.key(0), 20
TITLES = dict(zip(PAPER_SETS, ("Page Blocks", "Pima", "WDBC", "Heart", "Ionosphere"), strict=True))
# Accuracy in thousandths, from Musa (2014): the original values, then three methods at four levels.
PUBLISHED = {
    "page_blocks": (949, (949, 950, 950, 950), (950, 950, 949, 951), (950, 950, 949, 950)),
    "pima": (763, (767, 771, 771, 774), (768, 769, 772, 769), (766, 767, 767, 775)),
    "wdbc": (943, (947, 948, 959, 951), (953, 952, 950, 963), (949, 954, 946, 959)),
    "statlog_heart": (837, (837, 841, 841, 844), (837, 837, 848, 841), (844, 837, 841, 841)),
    "ionosphere": (878, (886, 898, 889, 883), (889, 892, 883, 892), (883, 883, 889, 895)),
}


def row(*cells):
    print("| " + " | ".join(cells) + " |")


def header(title, *cells):
    print(f"\n### {title}\n")
    row(*cells)
    row(*["---"] * len(cells))


def share(value, sign=""):
    return f"{round(float(value), 3) + 0.0:{sign}.3f}".replace("0.", ".", 1).replace("-", "−")


def paired(estimate, at):
    return f"{share(estimate.mean[at], '+')} ± {share(estimate.high[at] - estimate.mean[at])}"


def main():
    data = {name: paper_set(name) for name in PAPER_SETS}
    methods = (*ulr.PAPER_METHODS, "pdf-mass")
    results = {name: ulr.sweep(KEY, *data[name], methods=methods, repeats=REPEATS) for name in data}
    levels = ("w = 1%", "5%", "10%", "20%")
    for index, method in enumerate(ulr.PAPER_METHODS[1:], 1):
        header(f"`{method}`", "Data", "", "Original", *levels)
        for name, result in results.items():
            published = index < len(PUBLISHED[name])
            if published:
                figures = (PUBLISHED[name][0], *PUBLISHED[name][index])
                row(TITLES[name], "paper", *(share(value / 1000) for value in figures))
            mean, difference = result.mean().mean, result.difference()
            row(
                "" if published else TITLES[name],
                "ours",
                share(mean[0, 0]),
                *map(share, mean[index]),
            )
            row("", "our gain", "", *(paired(difference, (index, level)) for level in range(4)))

    columns = ("Original", "Sd over shuffles", "Largest gain", "Largest change with 1,000 samples")
    header("Checks", "Data", *columns, "`pdf-mass`", "Majority class")
    for name, result in results.items():
        X, y = data[name]
        many = ulr.sweep(KEY, X, y, samples=1000, repeats=10).accuracy
        change = np.mean(many - result.accuracy[:5, :, :10], axis=(2, 3))
        difference, mean = result.difference(), result.mean().mean
        best = np.unravel_index(difference.mean[1:5].argmax(), (4, 4))
        row(
            TITLES[name],
            share(mean[0, 0]),
            share(np.std(result.accuracy[0, 0].mean(axis=1), ddof=1)),
            paired(difference, (best[0] + 1, best[1])),
            share(change.ravel()[abs(change).argmax()], "+"),
            share(mean[5, 0]),
            share(max(y.mean(), 1 - y.mean())),
        )
    clear = sum(int((result.difference().low[1:5] > 0).sum()) for result in results.values())
    shortfall = max(
        max(np.max(np.array(paper[1:]) / 1000 - mean[1:4]), paper[0] / 1000 - mean[0, 0])
        for paper, mean in ((PUBLISHED[name], results[name].mean().mean) for name in results)
    )
    print(
        f"\nGains whose interval excludes zero: {clear} of 80. Largest shortfall: {shortfall:.4f}"
    )


if __name__ == "__main__":
    main()
