"""The command line, checked before anything runs or is written."""

import argparse
import importlib.util
import os
from pathlib import Path

from tools.benchmark.peers import PACKAGES


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "bench.py",
        description=description,
        epilog="By default it runs every case, and then --host-time.",
    )
    mode, who = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    mode.add_argument("--host-time", action="store_true", help="only time the host's part of calls")
    mode.add_argument(
        "--models",
        action="store_true",
        help="time whole models, stock and on our kernels; needs torchvision and transformers",
    )
    mode.add_argument(
        "--products",
        action="store_true",
        help="time matmul, with and without the vendor's BLAS, beside PyTorch",
    )
    mode.add_argument(
        "--convolutions",
        action="store_true",
        help="time convolution beside PyTorch, with and without cuDNN or MIOpen",
    )
    mode.add_argument("--rnns", action="store_true", help="the same for RNNs")
    mode.add_argument("--awkward", action="store_true", help="time odd and extreme shapes instead")
    mode.add_argument(
        "--recovery", action="store_true", help="tune from poor settings, and time other sizes"
    )
    mode.add_argument(
        "--sweep",
        action="store_true",
        help="look for cliffs in our speed, with no peers; this does not check results",
    )
    mode.add_argument(
        "--report",
        type=Path,
        metavar="JSON",
        help="print the Markdown tables of an earlier run, and draw its --chart; needs no GPU",
    )
    who.add_argument(
        "--peers",
        type=_peer_names,
        metavar="NAME,...",
        help=f"any of {', '.join(PACKAGES)}; by default, those that are installed",
    )
    who.add_argument("--no-peers", action="store_true", help="time only ourselves")
    parser.add_argument(
        "--library", choices=("cupy", "torch"), help="whose arrays to use, if both are installed"
    )
    parser.add_argument(
        "--match",
        default="",
        metavar="REGEX",
        help="run only the cases whose line, family, series or model has a match",
    )
    parser.add_argument(
        "--json", type=_output, metavar="FILE", help="write the microseconds here, after every case"
    )
    parser.add_argument("--chart", type=_chart, metavar="FILE", help="draw a .svg or .png file")
    parser.add_argument(
        "--jobs",
        type=_count,
        metavar="N",
        help="compile first, in N processes that each take a few GB of the GPU's memory",
    )
    return parser


def refuse_conflicts(options: argparse.Namespace) -> None:
    """A flag that a mode would ignore is a mistake."""
    ignored = {
        "report": ("match", "json", "jobs", "peers", "no_peers", "library"),
        "sweep": ("peers", "chart"),
        "products": ("peers", "chart"),
        "convolutions": ("peers", "chart"),
        "rnns": ("peers", "chart"),
        "recovery": ("match", "peers", "no_peers", "chart"),
        "host_time": ("match", "chart"),
        "models": ("chart", "jobs", "peers", "no_peers"),
    }
    for mode, flags in ignored.items():
        for flag in flags:
            if getattr(options, mode) and getattr(options, flag):
                raise ValueError(f"--{flag} does not go with --{mode}".replace("_", "-"))
    for package in ("torch", "torchvision", "transformers") if options.models else ():
        if importlib.util.find_spec(package) is None:
            raise ValueError(f"--models needs {package}, which is not installed")
    source = options.json or options.report
    if source and options.chart and source.resolve() == options.chart.resolve():
        raise ValueError(f"--chart would overwrite {source}")


def _peer_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in PACKAGES:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(PACKAGES)}")
    return [name for name in PACKAGES if name in names]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, 1 or more")
    return int(text)


def _output(text: str) -> Path:
    path = Path(text)
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise argparse.ArgumentTypeError(f"{path} is not a regular file")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise argparse.ArgumentTypeError(f"{path} cannot be written")
    return path.resolve()


def _chart(text: str) -> Path:
    if Path(text).suffix.lower() not in (".svg", ".png"):
        raise argparse.ArgumentTypeError(f"{text} must end in .svg or .png")
    if importlib.util.find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError('it needs matplotlib, which the "bench" extra installs')
    return _output(text)
