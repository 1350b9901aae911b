import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_has_every_file_of_every_package(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-qq", "--no-deps", "-w", tmp_path, ROOT], check=True)
    packages = [*ROOT.glob("libs/*/seatrial*"), *ROOT.glob("services/*/seatrial_*")]
    files = {
        str(path.relative_to(package.parent)) for package in packages for path in package.rglob("*") if path.is_file()
    }
    assert {name for name in files if "__pycache__" not in name} <= set(
        zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    )
