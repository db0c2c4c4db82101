"""The examples and the README's code run, and the manual's links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import write_parts

ROOT = Path(__file__).parents[1]
SMALL = {"compare_solvers.py": ["--megabytes", "2", "--widths", "8", "32"], "larger_than_memory.py": ["2"]}


def run(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_example_runs(tmp_path, name):
    assert re.search(r"\d\.\d", run(tmp_path, ROOT / "examples" / name, *SMALL.get(name, [])))


def test_the_readme_code_runs(tmp_path):
    rng = np.random.default_rng(0)
    trips = pd.DataFrame({"km": rng.gamma(2, 3, 999), "zone": rng.choice(["a", "b"], 999)})
    write_parts(trips.assign(fare=3 + 1.5 * trips["km"] + rng.normal(0, 1e-3, 999)), tmp_path / "trips")
    readme = (ROOT / "README.md").read_text()
    assert "1.5000" in run(tmp_path, "-c", "\n".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)))
    commands = re.findall(r"^streamreg .*", readme, re.MULTILINE)
    assert "1.5000" in "".join(run(tmp_path, "-m", *shlex.split(line, comments=True)) for line in commands)


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", re.sub(r"`[^`\n]*`", "", page.read_text())):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    listed = set(re.findall(r"docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}
