"""python -m bench [suite ...] [--only TEXT] [--publish]"""

import argparse
import importlib
import re
import shutil

from bench.report import OUTPUT, ROOT, setting

SUITES = ("targets", "sweep", "cliffs", "accuracy", "machine", "large", "coverage")
DOCS = ROOT / "docs"


def publish(suite, text):
    """Replace what stands between a suite's markers in the manual."""
    section = re.compile(rf"(<!-- bench {suite} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in DOCS.glob("*.md"):
        old = page.read_text(encoding="utf-8")
        page.write_text(section.sub(lambda found: f"{found[1]}{text}\n{found[2]}", old), encoding="utf-8")
    for file in OUTPUT.glob(f"{suite}.*"):
        shutil.copy(file, DOCS)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("suites", nargs="*", default=["targets"], help=f"any of {', '.join(SUITES)}, or all")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", default="", help="run only the cases whose name matches this pattern")
    choice.add_argument("--publish", action="store_true", help="write the tables into docs/")
    asked = parser.parse_args()
    if unknown := set(asked.suites) - {*SUITES, "all"}:
        parser.error(f"unknown suites: {sorted(unknown)}")
    print(machine := setting(), end="\n\n")
    for suite in SUITES if "all" in asked.suites else asked.suites:
        module = importlib.import_module(f"bench.{suite}")
        print(text := module.run(asked.only), end="\n\n")
        if asked.publish:
            publish(suite, text)
            publish("setting", machine)


if __name__ == "__main__":
    main()
