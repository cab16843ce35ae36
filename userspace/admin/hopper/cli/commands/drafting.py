"""learn and import."""

from typing import Any

from hopper.cli.commands import Result
from hopper.operations import importing, learning
from hopper.traffic.drafting.output import Drafted
from hopper.util.prose import plural

_SHOWN = 30


def learn(**options: Any) -> Result:
    return _shown(learning.learn(**options))


def import_(**options: Any) -> Result:
    return _shown(importing.import_(**options))


def _shown(found: Drafted) -> Result:
    review, left_out, is_new = found.review, found.draft.left_out, found.diff is None
    data = {
        **({} if found.packets is None else {"packets": found.packets}),
        "file": found.written and str(found.written),
        "policy": found.text,
        "diff": found.diff,
        "added": found.added,
        "review": [remark._asdict() for remark in review],
        "left_out": [remark._asdict() for remark in left_out],
    }
    warnings = found.draft.warnings + [f"review: {remark}" for remark in review[:_SHOWN]]
    warnings += [f"review: {len(review) - _SHOWN:,} more, marked in the policy"] * (len(review) > _SHOWN)
    warnings += [f"left out: {remark}" for remark in left_out]
    causes = "; ".join(found.draft.ignored + [f"{len(left_out):,} left out"] * bool(left_out))
    if is_new and not found.added["flows"]:
        warnings.append(f"warning: the policy has no flow: {causes}".removesuffix(": "))
    elif found.is_empty:
        warnings.append(f"nothing to add to {found.file}: {causes}".removesuffix(": "))

    shown = found.text if found.diff is None else found.diff
    if found.written and is_new:
        networks = f", {plural(found.added['networks'], 'network')}" * bool(found.added["networks"])
        sizes = f"{plural(found.added['hosts'], 'host')}{networks} and {plural(found.added['flows'], 'flow')}"
        shown = f"Wrote {found.written}: {sizes}; {len(review):,} to review, {len(left_out):,} left out."
    return Result([shown.removesuffix("\n")] * bool(shown), data, warnings)
