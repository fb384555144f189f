"""The manual's pages and their examples. `python tests/pages.py` runs the studies, and redraws their pictures."""

import contextlib
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def fenced(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run(page, folder):
    with contextlib.chdir(folder):
        exec(compile("\n".join(fenced(page, "python")), str(page), "exec"), {})
    plt.close("all")


if __name__ == "__main__":
    for study in sorted(ROOT.glob(f"docs/studies/{sys.argv[1] if len(sys.argv) > 1 else '*'}.md")):
        run(study, study.parent)
