"""The CI jobs' scripts, run as written, with doubles for `docker`, `gh` and the toolkit."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.projects import ROOT, Project, verify_checksums

WORKFLOWS = sorted((ROOT / ".github" / "workflows").glob("*.yml"))
REUSABLE = YAML(typ="safe").load(ROOT / ".github" / "workflows" / "build-rknn.yml")
STEPS = {step["id"]: step for job in REUSABLE["jobs"].values() for step in job["steps"] if "id" in step}
ODD_NAME = "-my $(touch hacked) 'net'"

DOUBLES = {
    "docker": """
        args = sys.argv[1:]
        def option(name): return args[args.index(name) + 1]
        assert option("--user") == f"{os.getuid()}:{os.getgid()}"
        variables = dict(value.split("=", 1) for flag, value in zip(args, args[1:]) if flag == "--env")
        mount = option("--volume").split(":")[1]
        assert all(path.startswith(mount) for path in variables.values())
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("NETRC")}
        os.chdir(option("--workdir"))
        os.execvpe(option("--entrypoint"), args[args.index("yolo2rknn:ci") :], inherited | variables)
    """,
    "gh": f"""
        import runpy
        runpy.run_path({str(ROOT / "tests/fake_gh.py")!r}, run_name="__main__")
    """,
}


class Runner:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        self.bin.mkdir()
        (folder / "project").mkdir()
        for name, body in DOUBLES.items():
            imports = "import json, os, shutil, sys\nif True:"
            (self.bin / name).write_text(f"#!{sys.executable} -S\n{imports}{body}")
            (self.bin / name).chmod(0o755)
        (self.bin / "yolo2rknn-ci").write_text(
            f"#!{sys.executable}\nfrom converter.cli.ci import main\nmain()"
        )
        (self.bin / "yolo2rknn-ci").chmod(0o755)

    def shell(self, script, cwd=".", **variables):
        path = os.pathsep.join([str(self.bin), str(Path(sys.executable).parent), os.environ["PATH"]])
        files = {
            name: str(self.folder / name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "RELEASES")
        }
        env = os.environ | files | {"PATH": path, "NETRC_CONTENT": "", "DRAFT": "false"} | variables
        return subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script], cwd=self.folder / cwd, env=env
        ).returncode

    def take(self, project):
        """Check a project out, with its output folder as the restored cache."""
        shutil.copytree(project.out, self.folder / "cache/out")
        shutil.copytree(project.directory, self.folder / "project", dirs_exist_ok=True)
        return Project(self.folder / "project")

    def build(self, targets, config="config.yaml"):
        """A run on a fresh runner, with the last run's cache."""
        shutil.rmtree(self.folder / "results", ignore_errors=True)
        (self.folder / "GITHUB_STEP_SUMMARY").write_text("")
        status = self.shell(STEPS["build"]["run"], CONFIG=config, TARGETS=targets)
        assert self.shell(STEPS["summary"]["run"]) == 0
        return status

    def read(self, name):
        return (self.folder / name).read_text()

    def shipped(self):
        return sorted(path.name for path in self.folder.glob("results/ship/*"))


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)


def test_actionlint():
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")
    result = subprocess.run(["actionlint", *WORKFLOWS], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize("workflow", WORKFLOWS, ids=lambda path: path.name)
def test_no_expression_is_spliced_into_a_script(workflow):
    jobs = YAML(typ="safe").load(workflow)["jobs"].values()
    scripts = [step["run"] for job in jobs for step in job.get("steps", []) if "run" in step]
    assert scripts
    assert not [script for script in scripts if "${{" in script]


def test_plan_picks_the_stage_and_keys_the_cache_by_content(runner):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@a commit -q --allow-empty -m a"

    def plan(targets):
        assert runner.shell(STEPS["plan"]["run"], CONFIG="a.yaml", TARGETS=targets) == 0
        return dict(line.split("=") for line in runner.read("GITHUB_OUTPUT").split())

    runner.shell(f"(mkdir yolo2rknn && cd yolo2rknn && {commit}) && cd project && {commit}")
    first = plan("rv1126b rk3588")
    assert [first["stage"], plan("rv1126b,RV1126")["stage"], plan("rv1109")["stage"]] == [
        "main",
        "rv1126",
        "rv1126",
    ]
    (runner.folder / "project/a.yaml").write_text("targets: [rv1109]")
    assert plan("")["stage"] == "rv1126"
    (runner.folder / "project/a.yaml").unlink()
    runner.shell(commit, "project")
    assert plan("rv1126b rk3588") == first
    runner.shell(f"touch photo.jpg && {commit}", "project")
    assert {key for key, value in plan("rv1126b rk3588").items() if value != first[key]} == {"content"}
    assert {"main", "rv1126"} <= set(
        re.findall(r"^FROM .* AS (\S+)", (ROOT / "Dockerfile").read_text(), re.M)
    )


def test_the_cache_is_saved_after_a_failure_too():
    steps = {step.get("uses", "").split("@")[0]: step for step in REUSABLE["jobs"]["build"]["steps"]}
    assert "actions/cache" not in steps and "!cancelled()" in steps["actions/cache/save"]["if"]


def test_a_pass_reaches_the_release_and_comes_back_as_the_baseline(runner, fake_toolkit1_project):
    project = runner.take(fake_toolkit1_project).update_config(name=ODD_NAME)
    shutil.copy(project.config, project.directory / f"{ODD_NAME}.yaml")
    assert runner.build("rv1126, RV1126", f"{ODD_NAME}.yaml") == 0
    assert runner.read(f"results/ship/{ODD_NAME}-rv1126/report.md") in runner.read("GITHUB_STEP_SUMMARY")
    (runner.folder / "results" / "ship").rename(runner.folder / "ship")
    assert runner.shell(STEPS["attach"]["run"], TAG="v1;$(touch hacked)") == 0
    assert runner.shell(STEPS["baseline"]["run"], THIS="v2", FOLDER="project/last") == 0
    released = verify_checksums(project.directory / f"last/{ODD_NAME}-rv1126")
    assert {f"{ODD_NAME}.rknn", "manifest.json", "board/yolo2rknn.c", "report.json"} <= released
    project.update_config(verify={"baseline": f"last/{ODD_NAME}-rv1126"})
    assert (
        runner.build("rv1126") == 0
        and json.loads(runner.read("results/reports/rv1126/report.json"))["baseline"]
    )
    assert not list(runner.folder.rglob("hacked"))


def write_release(runner, tag, archives=None, draft=False):
    """`archives` maps each asset's name to the path of its only member."""
    directory = runner.folder / "RELEASES" / tag
    directory.mkdir(parents=True)
    (directory / ".state").write_text("draft" if draft else "published")
    for name, member in (archives or {}).items():
        with tarfile.open(directory / name, "w:gz") as tar:
            tar.add(__file__, member)


def write_shipped_build(runner, name):
    shutil.rmtree(runner.folder / "ship", ignore_errors=True)
    (runner.folder / "ship" / name).mkdir(parents=True)
    assert runner.shell("echo model > a.rknn && sha256sum a.rknn > SHA256SUMS", f"ship/{name}") == 0


def list_release(runner, tag):
    assets = sorted(path.name for path in (runner.folder / "RELEASES" / tag).glob("*.tar.gz"))
    return runner.read(f"RELEASES/{tag}/.state"), assets


def test_the_baseline_is_the_latest_earlier_published_release_with_a_build(runner):
    fetch = STEPS["baseline"]["run"]
    write_release(runner, "v3")
    write_release(runner, "v4", {"source.tar.gz": "source/main.c"})
    write_release(runner, "v5", {"draft.tar.gz": "./draft-rv1126/a.rknn"}, draft=True)
    write_release(runner, "v6", {"current.tar.gz": "./current-rv1126/a.rknn"})
    assert runner.shell(fetch, THIS="v6", FOLDER="project/last") == 0
    assert not (runner.folder / "project/last").exists()
    write_release(runner, "v1", {"older.tar.gz": "./older-rv1126/a.rknn"})
    write_release(runner, "v2", {"a.tar.gz": "./expected-rv1126/a.rknn", "source.tar.gz": "source/main.c"})
    assert runner.shell(fetch, THIS="v6", FOLDER="project/last") == 0
    assert [path.name for path in (runner.folder / "project/last").iterdir()] == ["expected-rv1126"]


@pytest.mark.parametrize(
    ("immutable", "draft", "status", "expected"),
    [
        ("", "false", 0, ("published", ["a.tar.gz", "b.tar.gz"])),
        ("1", "true", 0, ("draft", ["a.tar.gz", "b.tar.gz"])),
        ("1", "false", 1, ("published", ["a.tar.gz"])),
    ],
)
def test_two_calls_attach_to_one_release(runner, capfd, immutable, draft, status, expected):
    for name, expected_status in (("a", 0), ("b", status)):
        write_shipped_build(runner, name)
        actual_status = runner.shell(STEPS["attach"]["run"], TAG="v1", IMMUTABLE=immutable, DRAFT=draft)
        assert actual_status == expected_status
    assert list_release(runner, "v1") == expected
    assert ("draft-release: true" in capfd.readouterr().err) == bool(status)


def test_the_netrc_secret_is_declared_reaches_the_job_and_is_not_left_on_disk(runner):
    used_secrets = set(re.findall(r"secrets\.(\w+)", json.dumps(REUSABLE["jobs"])))
    assert used_secrets == set(REUSABLE["on"]["workflow_call"]["secrets"]) == {"netrc"}
    assert STEPS["build"]["env"]["NETRC_CONTENT"] == "${{ secrets.netrc }}"
    secret = "machine models.invalid login ci password %s$(touch${IFS}hacked)"
    (runner.bin / "yolo2rknn-ci").write_text('#!/bin/sh\ncat "$NETRC" > received')
    assert runner.shell(STEPS["build"]["run"], CONFIG="a.yaml", TARGETS="", NETRC_CONTENT=secret) == 0
    assert runner.read("project/received") == f"{secret}\n"
    assert not (runner.folder / "netrc").exists() and not list(runner.folder.rglob("hacked"))


@pytest.mark.parametrize("service", ["GitHub", "GitLab"])
@pytest.mark.parametrize("status", [1, 137])
def test_the_output_of_a_killed_job_is_not_cached(runner, service, status):
    script = STEPS["build"]["run"] if service == "GitHub" else "\n".join(load_gitlab_job()["script"])
    (runner.bin / "yolo2rknn-ci").write_text(f'#!/bin/sh\nmkdir -p "$2"\nexit {status}')
    assert runner.shell(script, CONFIG="a.yaml", TARGETS="") == status
    assert (runner.folder / "cache/out").exists() == (status == 1)


def test_without_targets_the_job_builds_those_of_the_config(runner, fake_toolkit1_project):
    runner.take(fake_toolkit1_project)
    result = subprocess.run(
        [runner.bin / "yolo2rknn-ci", "--out", "cache/out", "--results", "results", "project/config.yaml"],
        cwd=runner.folder,
    )
    assert result.returncode == 0 and runner.shipped() == ["demo-rv1126"]


def test_an_earlier_pass_in_the_cache_is_neither_shipped_nor_shown(runner, fake_toolkit1_project):
    project = runner.take(fake_toolkit1_project)
    for status, words, change in (
        (1, "FAILED", lambda: project.update_config(verify={"max_drift": 0})),
        (2, "gone.h5", lambda: project.update_config(model="gone.h5")),
    ):
        change()
        assert runner.build("rv1126") == status and not runner.shipped()
        assert words in runner.read("GITHUB_STEP_SUMMARY") and "PASSED" not in runner.read(
            "GITHUB_STEP_SUMMARY"
        )
        assert (runner.folder / "results/reports/rv1126/report.html").exists() == (status == 1)
    assert verify_checksums(runner.folder / "cache/out/set-aside/demo-rv1126-withdrawn")


def test_only_our_unchanged_files_are_shipped(runner, fake_toolkit1_project):
    runner.take(fake_toolkit1_project)
    (runner.folder / "cache/out/passed/demo-rv1126/secret.txt").write_text("mine")
    assert runner.build("rv1126") == 0 and not list(runner.folder.glob("results/**/secret.txt"))
    (runner.folder / "cache/out/rv1126/board/yolo2rknn_model.h").write_text("edited")
    assert runner.build("rv1126") == 2 and not runner.shipped()


def test_a_target_with_no_toolkit_is_reported_first_and_the_others_ship(runner, built_project, capfd):
    runner.take(built_project)
    assert runner.build("rv1126b rv1126") == 3 and runner.shipped() == ["demo-rv1126b"]
    errors = capfd.readouterr().err
    assert errors.index("another chip") < errors.index("rv1126b: ")
    assert runner.shell(STEPS["build"]["run"], CONFIG="config.yaml", TARGETS="rv1126b") == 2


def load_gitlab_job():
    page = (ROOT / "docs" / "docker-and-ci.md").read_text()
    return YAML(typ="safe").load(re.search(r"```yaml\n(# \.gitlab-ci\.yml\n.*?)```", page, re.S)[1])["rknn"]


def test_gitlab_job_in_the_docs(runner, fake_toolkit1_project):
    job = load_gitlab_job()
    assert job["cache"]["when"] == "always"
    runner.take(fake_toolkit1_project)
    assert runner.shell("\n".join(job["script"]), CONFIG="project/config.yaml", TARGETS="rv1126") == 0
    assert runner.shipped() == ["demo-rv1126"]
    assert len(list(runner.folder.glob(job["artifacts"]["reports"]["junit"]))) == 1


@pytest.mark.parametrize("source", ["user", "release"])
@pytest.mark.parametrize("content", [b"wheel", b"altered"])
def test_toolkit_wheel_must_have_the_published_digest(tmp_path, source, content):
    wheel, archive = tmp_path / "toolkit.whl", tmp_path / "release.tar.gz"
    wheel.write_bytes(content)
    if source == "release":
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(__file__, "packages/other.whl")
            tar.add(wheel, "packages/toolkit.whl")
        wheel.unlink()
    digest = hashlib.md5(b"wheel").hexdigest()
    command = [sys.executable, ROOT / "docker" / "get_wheel.py", wheel, digest, archive.as_uri()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert wheel.read_bytes() == content
    assert (result.returncode, "Rockchip publishes" in result.stderr) == (int(content != b"wheel"),) * 2
