"""Run a command in the checkout's Python 3.12 environment, which is created and updated first.

    python tools/launch.py paddleseg-ext train --config rural_ppliteseg_sp_ca --sample
    python tools/launch.py pytest -n 2

It runs on any Python with the standard library alone. uv finds or downloads Python 3.12, which Paddle needs, and
installs the extra ``dev`` into ``.venv``, or into the directory that ``PADDLESEG_EXT_VENV`` names. On a machine with
an NVIDIA GPU a new environment gets the packages that fit the card instead, and the extra ``test``.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY))

from paddleseg_ext.utils.gpu_packages import get_install_arguments, select_build  # noqa: E402
from paddleseg_ext.utils.gpus import list_gpus  # noqa: E402

TRAINING_PYTHON = "3.12"
SCRIPTS = "Scripts" if os.name == "nt" else "bin"


def find_uv(environment: Path) -> str:
    """Return the path of uv. If it is not on ``PATH``, install it beside ``environment``."""
    uv_environment = environment.with_name(f"{environment.name}-uv")
    uv = shutil.which("uv") or shutil.which("uv", path=uv_environment / SCRIPTS)
    if uv is None:
        venv.create(uv_environment, with_pip=True)
        subprocess.run([uv_environment / SCRIPTS / "python", "-m", "pip", "install", "--quiet", "uv"], check=True)
        uv = str(uv_environment / SCRIPTS / "uv")
    return uv


def install_environment(environment: Path) -> None:
    """Create ``environment`` if it is missing, and install what it lacks."""
    uv = find_uv(environment)
    variables = os.environ | {"PYENV_VERSION": TRAINING_PYTHON}  # pyenv's shims would follow .python-version.

    def run_uv(*arguments: str) -> None:
        subprocess.run([uv, "--quiet", *arguments], check=True, cwd=REPOSITORY, env=variables)

    install = ["pip", "install", "--python", str(environment), "--editable"]
    is_new = not (environment / "pyvenv.cfg").is_file()
    if is_new:
        print(f"Installing into {environment}", file=sys.stderr)
        run_uv("venv", "--seed", "--python", TRAINING_PYTHON, str(environment))
    gpus = [] if has_package(environment, "paddlepaddle*") else list_gpus()
    build = select_build(gpus[0]) if gpus else None
    if build is not None:
        print(f"Installing Paddle for the {gpus[0]}", file=sys.stderr)
        try:
            run_uv(*install, *get_install_arguments(build, gpus[0]))
        except subprocess.CalledProcessError:
            print("warning: That failed. With the CPU build instead, train needs --device cpu.", file=sys.stderr)
    run_uv(*install, ".[train,test]" if has_package(environment, "paddlepaddle_gpu") else ".[dev]")
    if is_new:  # uv writes no bytecode, so under PYTHONDONTWRITEBYTECODE each command would compile Paddle again.
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [environment / SCRIPTS / "python", "-c", "import paddleseg_ext.plugin"]
        subprocess.run(command, env=variables, capture_output=True)


def has_package(environment: Path, pattern: str) -> bool:
    """Return whether ``environment`` has a package whose normalised name matches the glob ``pattern``."""
    site_packages = "Lib/site-packages" if os.name == "nt" else "lib/python*/site-packages"
    return any(environment.glob(f"{site_packages}/{pattern}-*.dist-info"))


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    environment = Path(os.environ.get("PADDLESEG_EXT_VENV", REPOSITORY / ".venv")).absolute()
    try:
        install_environment(environment)
    except subprocess.CalledProcessError:
        sys.exit(f"error: Cannot install into {environment}. docs/install.md has the steps with pip.")
    os.environ["PATH"] = os.pathsep.join([str(environment / SCRIPTS), os.environ.get("PATH", "")])
    program = shutil.which(sys.argv[1])
    if program is None:
        sys.exit(f"error: {sys.argv[1]} is not a program in {environment / SCRIPTS} or on PATH.")
    if os.name == "nt":
        return subprocess.call([program, *sys.argv[2:]])
    os.execv(program, sys.argv[1:])  # Signals then reach the command itself.


if __name__ == "__main__":
    sys.exit(main())
