"""The command line's options. This module imports nothing heavy, so that `--help` is quick."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Any

from ulr_jax import __version__

FORMATS = (
    *("csv", "tsv", "excel", "parquet", "stata", "spss", "spss-portable", "sas", "sas-transport"),
    *("fits", "votable", "ecsv", "arff", "libsvm", "matrix-market"),
)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _strength(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number that is not negative, got {text!r}")


def _strengths(text: str) -> list[float]:
    return list(dict.fromkeys(map(_strength, _names(text) or [text])))


def _share(text: str) -> float:
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 < share <= 1:
        raise argparse.ArgumentTypeError(f"expected a share such as 0.9 or 90%, got {text!r}")
    return share


def _level(text: str) -> float:
    if (level := _share(text)) == 1:
        raise argparse.ArgumentTypeError("an interval cannot cover 100%")
    return level


def _count(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"expected {least} to {most:,}, got {text!r}")
        return int(text)

    return parse


def _assignment(read: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    def split(text: str) -> tuple[str, Any]:
        name, _, value = map(str.strip, text.partition("="))
        if not (name and value):
            raise argparse.ArgumentTypeError(f"expected NAME=..., got {text!r}")
        return name, read(value)

    return split


def _codes(text: str) -> tuple[str, list[str]]:
    return _assignment(_names)(text) if "=" in text else ("{}", _names(text))


def _row_numbers(text: str) -> list[int]:
    return list(map(_count(1, 2**40), _names(text)))


def parse(words: Sequence[str]) -> argparse.Namespace:
    joined: list[str] = []
    for word in words:
        # argparse would take codes such as -999,-99 for an option.
        if joined[-1:] == ["--missing"] and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return make_parser().parse_args(joined)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ulr-jax", description="Logistic regression for uncertain data."
    )
    parser.add_argument("--version", action="version", version=f"ulr-jax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, add_options, purpose in (
        ("sweep", _sweep, "Compare the paper's methods under simulated uncertainty."),
        ("fit", _fit, "Fit a model to a file, and print its summary."),
        ("cv", _cv, "Cross-validate the plain and the corrected fit, side by side."),
        ("predict", _predict, "Apply a saved model to a file."),
    ):
        add_options(commands.add_parser(name, help=purpose, description=purpose))
    return parser


def _sweep(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        nargs="*",
        help="files, or the paper's sets: page_blocks, pima, wdbc, statlog_heart, ionosphere, or"
        " 'paper' for all five (default: the breast cancer data that scikit-learn ships)",
    )
    add(
        "--data-folder", metavar="FOLDER", help="holds the sets (default: $ULR_JAX_DATA, or OpenML)"
    )
    add("-o", "--output", metavar="FILE", help="write every fold's scores")
    add("--summary", metavar="FILE", help="write the means and paired differences")
    add("--checkpoint", metavar="FOLDER", help="keep finished repeats here, and resume from them")
    add = parser.add_argument_group("experiment").add_argument
    add("--w", type=_strengths, metavar="W,...", help="noise levels (default: 0.01,0.05,0.1,0.2)")
    add("--methods", type=_names, metavar="NAME,...", help="default: the paper's five")
    add("--samples", type=_count(1, 10**5), default=100, metavar="N", help="a cell (default: 100)")
    add("--folds", type=_count(2, 10**6), default=10, metavar="N", help="default: 10")
    add("--repeats", type=_count(1, 10**6), default=10, metavar="N", help="default: 10")
    add("--l1", type=_strengths, default=[1e-3], metavar="L1,...", help="default: 0.001")
    add("--l2", type=_strengths, default=[0.0], metavar="L2,...", help="default: 0")
    add("--no-standardize", action="store_true", help="penalise coefficients in their own units")
    add("--seed", type=_count(0, 2**32 - 1), default=0, metavar="N", help="default: 0")
    add("--metric", choices=("accuracy", "log_loss", "auc"), default="accuracy")
    add("--baseline", metavar="METHOD", help="of the paired differences (default: original)")
    _column_options(parser, "keep rows that share a value in one fold")
    _file_options(parser)


def _fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="MODEL", help="save the model, for predict")
    add("--summary", metavar="FILE", help="write the coefficients; for a paper, as .md or .tex")
    add("--plot", metavar="FILE", help="draw the odds ratios, as .png, .pdf or .svg")
    add("--effect", metavar="FEATURE", help="with --plot, draw this one's dose-response curve")
    _training_options(parser, "rows that share a value are not independent")
    add = _model_options(parser)
    add("--l1", type=_strength, default=0.0, help="lasso strength (default: 0)")
    add("--l2", type=_strength, default=0.0, help="ridge strength (default: 0)")
    add = parser.add_argument_group("intervals").add_argument
    add("--level", type=_level, default=0.95, help="their coverage (default: 0.95)")
    step = "give a feature's odds ratio for this step, such as age=10"
    add("--per", type=_assignment(_strength), action="append", metavar="FEATURE=STEP", help=step)
    add("--intervals", choices=("auto", "wald", "profile"), default="auto", help="default: auto")
    add("--bootstrap", type=_count(2, 10**6), metavar="DRAWS", help="add percentile intervals")
    add("--strata", metavar="COLUMN", help="a survey's strata")
    survey = "each row is one observation (default: if the weights have fractions)"
    add("--sampling-weights", action=argparse.BooleanOptionalAction, help=survey)
    _file_options(parser)


def _cv(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write the table of scores")
    add("--folds", type=_count(2, 10**6), default=10, metavar="N", help="default: 10")
    add("--repeats", type=_count(1, 10**6), default=1, metavar="N", help="default: 1")
    add("--level", type=_level, default=0.95, help="the intervals' coverage (default: 0.95)")
    _training_options(parser, "keep rows that share a value in one fold")
    add = _model_options(parser)
    add("--l1", type=_strengths, default=[0.0], metavar="L1,...", help="lasso strengths to try")
    add("--l2", type=_strengths, default=[0.0], metavar="L2,...", help="ridge strengths to try")
    _file_options(parser)


def _training_options(parser: argparse.ArgumentParser, groups_mean: str) -> None:
    add = parser.add_argument
    add("data", help="a table or a matrix, in a format that its suffix shows (see --format)")
    add("--labels", metavar="FILE", help="a Matrix Market file's labels, in that format")
    columns = _column_options(parser, groups_mean)
    columns("--trials", metavar="COLUMN", help="the label counts successes out of this many")
    add = parser.add_argument_group(
        "uncertainty",
        "Each NAME=... option may be repeated, and {} stands for any name: --sd '{}={}_err'."
        " Cells such as <0.5 need no option.",
    ).add_argument
    for option, read, form, meaning in (
        ("--sd", str, "COLUMN=SD", "a reading's sd: a column, a number, or 15%%"),
        ("--errors", _names, "COLUMN=LOWER,UPPER", "unequal error bars"),
        ("--interval", _names, "NAME=LOW,HIGH", "the two ends of a range"),
        ("--replicates", _names, "NAME=COLUMN,...", "repeated readings"),
        ("--validated", str, "COLUMN=TRUTH", "a reading, and its true value where known"),
        ("--misclassified", _names, "COLUMN=SENSITIVITY,SPECIFICITY", "a binary reading"),
        ("--reliability", str, "COLUMN=SHARE", "the true values' share of the variance"),
        ("--df", str, "COLUMN=DF", "the degrees of freedom of an estimated sd"),
        ("--draws", _names, "NAME=COLUMN,...", "imputations or posterior draws"),
        ("--flag", _names, "COLUMN=FLAG[,CODE...]", "marks limits by < and >, or by these codes"),
        ("--limit", _names, "COLUMN=LIMIT[,WORD...]", "a column or number, for ND or these words"),
    ):
        add(option, type=_assignment(read), action="append", metavar=form, help=meaning)
    used = "whether the label was used to make the --draws, as in multiple imputation"
    add("--used-label", action=argparse.BooleanOptionalAction, help=used)
    add("--unordered", action="store_true", help="repeated readings are not in order of visit")
    add("--subject", metavar="COLUMN", help="rows that share a value are one subject's readings")
    add("--allow-missing", action="store_true", help="treat empty numeric cells as unknown")
    add("--berkson", action="store_true", help="truth = value + noise, not the reverse")
    add("--method", help="how to use the uncertainty (default: latent)")
    for option, truth in (("--sensitivity", "positives"), ("--specificity", "negatives")):
        add(option, type=_share, metavar="SHARE", help=f"of true {truth} that are labelled so")


def _model_options(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    add = parser.add_argument_group("model").add_argument
    add("--formula", help="the label and the terms: 'y ~ dose * sex + cr(age, df=4)'")
    points = "to average terms over, if they are curved in an uncertain column"
    add("--points", type=_count(4, 4096), metavar="N", help=points)
    add("--standardize", action="store_true", help="penalise as if features had sd 1")
    add("--firth", action="store_true", help="Firth's correction, for rare or separated classes")
    add("--multiclass", choices=("softmax", "vote", "normalized"), default="softmax")
    add("--solver", default="auto", help="default: auto")
    add("--max-steps", type=_count(1, 10**7), default=300, metavar="N", help="default: 300")
    add("--seed", type=_count(0, 2**32 - 1), default=0, metavar="N", help="for whatever is random")
    return add


def _predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a file that fit saved")
    add("data", help="with the training file's columns, in any order")
    add("-o", "--output", metavar="FILE", help="default: CSV on standard output")
    add("--keep", type=_names, action="extend", metavar="COLUMN,...", help="copy these columns")
    _row_options(parser)
    _file_options(parser)


def _column_options(parser: argparse.ArgumentParser, groups_mean: str) -> Callable[..., object]:
    _row_options(parser)
    add = parser.add_argument_group("columns").add_argument
    add("--label", metavar="COLUMN", help="the outcome; needed for a table")
    add("--positive", metavar="VALUE", help="the positive class, against all the others")
    for option, meaning in (
        ("--features", "default: every column without another role"),
        ("--exclude", "leave these out"),
        ("--categorical", "categories, even if written as numbers"),
    ):
        add(option, type=_names, action="extend", metavar="COLUMN,...", help=meaning)
    for option, read, form, meaning in (
        ("--reference", _assignment(str), "COLUMN=LEVEL", "the category to compare others with"),
        ("--define", _assignment(str), "NAME=FORMULA", "compute a column: 'ratio=log(a/b)'"),
        ("--missing", _codes, "[COLUMN=]CODE,...", "codes for an empty cell, such as -999"),
    ):
        add(option, type=read, action="append", metavar=form, help=meaning)
    add("--weights", metavar="COLUMN", help="how many times each row counts")
    add("--groups", metavar="COLUMN", help=groups_mean)
    return add


def _row_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("rows").add_argument
    example = "keep the rows where this holds, such as \"age >= 18 and site != 'B'\""
    add("--where", action="append", metavar="CONDITION", help=example)
    add("--drop-incomplete", action="store_true", help="drop rows with empty cells, and count them")


def _file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading", "Needed only if the file does not show."
    ).add_argument
    add("--format", choices=FORMATS, metavar="FORMAT", help=", ".join(FORMATS))
    add("--separator", type=lambda text: text.replace("\\t", "\t"), metavar="CHARACTER")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma")
    add("--header", type=_count(1, 10**6), metavar="ROW", help="the row that names the columns")
    add(
        "--no-header",
        dest="header",
        action="store_const",
        const=False,
        help="column1, column2, ...",
    )
    add("--names", type=_names, metavar="NAME,...", help="of the columns, if there is no header")
    add("--skip-rows", type=_row_numbers, action="extend", metavar="ROW,...", help="such as units")
    add("--encoding", default="utf-8-sig", help="default: UTF-8")
    add("--sheet", metavar="NAME", help="of a workbook; or a table of a FITS or VOTable file")
