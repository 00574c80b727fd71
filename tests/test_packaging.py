import os
import shutil
import subprocess
import sys

from tests.harness import ROOT, metrics, tiny_flags


def test_installed_from_a_git_url_by_way_of_a_wheel_it_trains(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("seed_rl_lite", "agents"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
        subprocess.run(["git", *arguments], cwd=source, check=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", f"git+{source.as_uri()}"],
        cwd=tmp_path,
        check=True,
    )
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--target", site, *tmp_path.glob("*.whl")], check=True)

    # Without `site`, the editable install is out of sight, and only its dependencies can be imported.
    path = os.pathsep.join([str(site), *(entry for entry in sys.path if entry.endswith("site-packages"))])
    train = [sys.executable, "-S", site / "bin/seed-rl-lite", "train", *tiny_flags("run", num_actors=1)]
    subprocess.run(train, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True)
    assert metrics(tmp_path / "run")[-1]["steps"] >= 200
    assert not (site / "agents").exists()
