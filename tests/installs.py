"""Install streamreg in clean environments, and run the main job in each: `make installs`.

It takes a few minutes and needs Python 3.11 and 3.13, so it is not part of `make test`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def uv(*words):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *words], check=True)


def check(folder, python, package, *options):
    print(f"Python {python}, {package}", *options, flush=True)
    folder.mkdir()
    uv("venv", "--python", python, folder / "venv")
    uv("pip", "install", "--python", folder / "venv", *options, package)
    job = [folder / "venv/bin/python", "-I", ROOT / "tests/installed_job.py"]
    done = subprocess.run(job, cwd=folder, stderr=subprocess.PIPE, text=True)
    if done.returncode or done.stderr:  # a first run should not even warn
        sys.exit(done.stderr or done.returncode)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        uv("build", "--out-dir", folder, ROOT)
        (wheel,) = folder.glob("*.whl")
        for python in ("3.11", "3.13"):
            check(folder / f"wheel-{python}", python, wheel)
            check(folder / f"git-{python}", python, f"git+{ROOT.as_uri()}")
        # Only what pyproject.toml lists counts as direct.
        lowest = "--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml"
        check(folder / "lowest", "3.11", wheel, *lowest)


if __name__ == "__main__":
    main()
