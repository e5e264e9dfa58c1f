"""What ``mklfeat verify``, ``mklfeat check`` and ``mklfeat paper`` do."""

import sys
import textwrap
from argparse import Namespace
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from mklfeat import _data
from mklfeat._base.display import printable
from mklfeat._base.errors import InputError
from mklfeat._cli import figure, kernel_sets, proofs, table, terms
from mklfeat._cli.preprocessing import Prepared, prepare
from mklfeat._problems.problem import Problem
from mklfeat._problems.proving import prover_for
from mklfeat._solvers.settings import checked_tol
from mklfeat._storage import save
from mklfeat.kernels import Family

#: By its estimated minutes, a run is announced as slow, or refused.
_SLOW, _TOO_SLOW = 0.5, 15
_SOLVES_OF_A_SEARCH = 12  # in the norm; on a large table, the default budget below p = 1 too


@dataclass(frozen=True)
class Result:
    text: str
    data: dict[str, Any]
    verified: bool
    #: What went wrong after the result was in hand.
    complaint: str | None = None


def paper(options: Namespace) -> Result:
    """Check all of the paper's claims, or one."""
    claim = options.claim if options.name is None else options.name
    result = import_module("mklfeat._paper").run(claim)
    return Result(str(result), result.to_dict(), bool(result))


def check(options: Namespace) -> Result:
    """Prove a file's bounds again."""
    verdict = proofs.checked(options.file, checked_tol(options.tol))
    return Result(str(verdict), verdict.to_dict(), bool(verdict))


def verify(options: Namespace) -> Result:
    """Read a table, solve both sides on it, and report."""
    if options.plot is not None:
        figure.check(options.plot, options.file)
    if options.prove is not None:
        proofs.require_possible(options)
    penalty = terms.penalty_from(options.penalty)
    with terms.loss_from(options.loss) as loss:
        sheet = table.read(
            _contents(options.file),
            encoding=options.encoding,
            delimiter=options.delimiter,
            header=options.header,
        )
        bundled = options.file is None
        data = prepare(
            sheet,
            _data.PROSTATE_TARGET if bundled and options.target is None else options.target,
            loss=loss,
            only=options.columns,
            drop=options.drop,
            categorical=options.categorical,
            positive=options.positive,
            decimal=options.decimal,
            standardize=options.standardize,
            skip_missing=options.skip_missing,
            sample=options.sample,
        )
        chosen = kernel_sets.kernels_from(options.kernels, data.inputs)
        _require_patience(chosen, data, options, searches=options.p < 1 or not penalty._is_convex)
        problem = Problem(
            data.inputs.X if chosen.X is None else chosen.X,
            data.y,
            chosen.members,
            loss=data.loss,
            penalty=penalty,
            mu=options.mu,
            p=options.p,
            fit_intercept=options.intercept,
            normalize=chosen.normalize,
        )
        if options.prove is not None:
            prover_for(problem)  # refuses now what it does not cover
        report = problem.verify(
            solver=options.solver, tol=options.tol, progress=sys.stderr.isatty()
        )

    source = _data.PROSTATE_CREDIT if bundled else options.file
    read = {
        "source": source,
        "encoding": sheet.encoding,
        "delimiter": sheet.delimiter,
        "decimal": data.decimal,
        "target": data.target,
        "inputs": list(data.inputs.blocks),
        "preprocessing": list(data.steps),
    }
    preamble = {
        "Data": [source],
        "Read as": [f"encoding {sheet.encoding}, delimiter {sheet.delimiter!r}"],
        "Target": [data.target],
        "Inputs": [table.listing(list(data.inputs.blocks), 12)],
        "Prepared": list(data.steps),
        "Kernels": chosen.descriptions,
    }
    complaint = None
    if options.plot is not None:
        try:
            figure.save(report, options.plot)
            preamble["Plot"] = [options.plot]
        except OSError as error:
            complaint = f"--plot {options.plot} cannot be written: {error.strerror}."
    verdict = None
    if options.prove is not None:
        proof = problem.prove(min(report.kernel, report.feature, key=lambda s: s.relative_gap))
        verdict = proofs.Verdict.on(proof, options.tol)
        try:
            save(proof, options.prove)
            preamble["Proof"] = [options.prove]
        except OSError as error:
            complaint = f"--prove {options.prove} cannot be written: {error.strerror}."
    parts, fields = [_labelled(preamble), str(report)], report.to_dict() | read
    if verdict is not None:
        parts.append(str(verdict))
        fields["proof"] = verdict.to_dict()
    if options.explain:
        explanation = problem.explain()
        parts.insert(1, str(explanation))
        fields["explanation"] = {"text": str(explanation), "latex": explanation.latex}
    verified = bool(report) and (verdict is None or bool(verdict))
    return Result("\n\n".join(parts), fields, verified, complaint)


def _contents(name: str | None) -> bytes:
    if name is None:
        return _data.PROSTATE.read_bytes()
    try:
        if name == "-":
            return sys.stdin.buffer.read(table.MOST_BYTES + 1)
        with Path(name).open("rb") as file:
            return file.read(table.MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"The file {name!r} cannot be read: {error.strerror}.") from None


def _require_patience(
    chosen: kernel_sets.KernelSet, data: Prepared, options: Namespace, *, searches: bool
) -> None:
    """Refuse a run of many minutes, and announce a slow one."""
    rows = len(data.y)
    if options.p <= 0 or (options.p != 1 and any(isinstance(k, Family) for k in chosen.members)):
        return  # Problem refuses these at any size, and says why
    minutes = chosen.minutes(rows, options.p) * (_SOLVES_OF_A_SEARCH if searches else 1)
    size = f"{rows:,} rows of {len(data.inputs.blocks):,} inputs with --kernels {options.kernels}"
    if minutes > _TOO_SLOW:
        raise InputError(
            f"Solving both sides through CVXPY on {size} would take roughly {minutes:,.0f} "
            f"minutes, and the limit is {_TOO_SLOW}. Use fewer rows (--sample 200), fewer "
            "--columns or simpler --kernels. In Python, Problem.solve() certifies far larger "
            "problems, and Problem.verify() has no such limit."
        )
    if minutes > _SLOW:
        print(
            f"mklfeat: {size} may take about {max(minutes, 1):.0f} min; --sample N is quicker.",
            file=sys.stderr,
        )


def _labelled(sections: dict[str, list[str]]) -> str:
    """Lay out each section's lines beside its label."""
    return "\n".join(
        textwrap.fill(
            printable(line),
            100,
            initial_indent=f"{'' if at else label:10}",
            subsequent_indent=" " * 12,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, section in sections.items()
        for at, line in enumerate(section)
    )
