import shutil
import subprocess
import sys
import zipfile

from support.real_logs import REPOSITORY_ROOT

PACKAGES = ("api", "cli", "core", "models", "state", "streams", "web")


def test_wheel_contains_every_source_file_and_runs_the_demo(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        REPOSITORY_ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "out", "*.egg-info")
    )
    expected = {"__init__.py", "py.typed"} | {
        path.relative_to(source).as_posix()
        for name in PACKAGES
        for path in (source / name).rglob("*")
        if path.is_file()
    }
    build = "import setuptools.build_meta as backend; backend.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").iterdir())) as wheel:
        packaged = {name.removeprefix("ripplecast/") for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(tmp_path / "site")
    assert packaged == expected

    program = "import ripplecast.cli.main as cli; print(cli.__file__); cli.main()"
    demo = subprocess.check_output([sys.executable, "-c", program, "demo"], cwd=tmp_path / "site", text=True)
    assert demo.startswith(str(tmp_path / "site"))
    assert "synthetic" in demo
    assert (tmp_path / "site/out/demo/report.html").stat().st_size
