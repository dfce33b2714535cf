"""Compares the public API with the released one, or records it. `.ci/api` runs this.

The API is a set of facts, one a line, on each of which a program may rely. It may gain facts and lose none,
but for `required` ones, which bind those who implement a trait: a released trait may lose those and gain none.
If a fact changes in a way that breaks no program, such as a looser bound, change its line by hand.
"""

import argparse
import json
import sys
from pathlib import Path

from facts import facts_of

DEFAULT = Path(__file__).with_name("default-features.txt")
FURTHER = Path(__file__).with_name("further-with-all-features.txt")


def read_api(folder: Path) -> set[str]:
    crates = (json.loads(path.read_bytes()) for path in folder.glob("*.json"))
    return {fact for crate in crates for fact in facts_of(crate)}


def read_list(path: Path) -> set[str]:
    return set(path.read_text(encoding="utf-8").splitlines())


def write_list(path: Path, facts: set[str]) -> None:
    path.write_text("".join(f"{fact}\n" for fact in sorted(facts)), encoding="utf-8")


def breaks(released: set[str], present: set[str]) -> list[str]:
    def is_duty(fact: str) -> bool:
        return fact.split()[1] == "required"

    def was_released(fact: str) -> bool:
        return f"{fact.split()[0]} trait" in released

    lost = [f"lost:   {fact}" for fact in sorted(released - present) if not is_duty(fact)]
    added = sorted(present - released)
    return lost + [f"gained: {fact}" for fact in added if is_duty(fact) and was_released(fact)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "record"])
    parser.add_argument("default", type=Path, help="rustdoc's JSON with the default features")
    parser.add_argument("all", type=Path, help="rustdoc's JSON with all features")
    args = parser.parse_args()
    default, everything = read_api(args.default), read_api(args.all)
    if args.action == "record":
        write_list(DEFAULT, default)
        write_list(FURTHER, everything - default)
        return 0

    status = 0
    for features, released, present in [
        ("the default features", read_list(DEFAULT), default),
        ("all features", read_list(DEFAULT) | read_list(FURTHER), everything),
    ]:
        if found := breaks(released, present):
            print(f"With {features}, the released API is broken:", *found, sep="\n  ", file=sys.stderr)
            status = 1
        else:
            print(f"With {features}, all {len(released)} facts of the released API hold.")
    return status


if __name__ == "__main__":
    sys.exit(main())
