"""The keys, staleness and conflicts that the runner derives from a stage's declaration."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pytest

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.pipeline.stage import Stage, StageRunner
from converter.storage.workspace import open_workspace


@dataclass(frozen=True)
class Inputs:
    path: Path
    suffix: str = "!"
    comment: str = field(default="", compare=False)


def write_output(inputs, calls, directory):
    calls.append(inputs)
    (directory / "output.txt").write_text(text := inputs.path.read_text() + inputs.suffix)
    return text


@pytest.fixture
def runner(tmp_path):
    with open_workspace(tmp_path / "out") as workspace:
        yield StageRunner(workspace)


@pytest.fixture
def inputs(tmp_path):
    (tmp_path / "input.txt").write_text("content")
    return Inputs(tmp_path / "input.txt")


def declare_stage(inputs, **options):
    return Stage("test", partial(write_output, inputs), "target", ["output.txt"], **options)


def test_the_key_covers_inputs_file_content_version_and_tools(runner, inputs):
    key = runner.compute_key(declare_stage(inputs))
    inputs = replace(inputs, path=inputs.path.rename(inputs.path.with_name("renamed")), comment="ignored")
    assert runner.compute_key(declare_stage(inputs)) == key
    for stage in (
        declare_stage(replace(inputs, suffix="?")),
        declare_stage(inputs, version=2),
        declare_stage(inputs, tools={"toolkit": "2"}),
    ):
        assert runner.compute_key(stage) != key
    inputs.path.write_text("other")
    assert runner.compute_key(declare_stage(inputs)) != key


def test_a_library_upgrade_changes_the_key_but_not_the_input_digest(runner, inputs, monkeypatch):
    stage = declare_stage(inputs)
    key, input_digest = runner.compute_key(stage), runner.compute_input_digest(stage)
    monkeypatch.setattr("converter.storage.digests.get_library_versions", lambda: {"numpy": "99"})
    assert runner.compute_key(stage) != key and runner.compute_input_digest(stage) == input_digest


def test_a_lookup_deletes_nothing_and_a_write_evicts_other_keys(runner):
    open_namespace = partial(runner.workspace.cache.open_namespace, "test")
    open_namespace("old").put(b"value", "item")
    assert open_namespace("new").get("item") is None and not open_namespace("new").list_items()
    assert open_namespace("old").get("item") == b"value"
    open_namespace("new").put(b"value", "other item")
    assert not open_namespace("old").list_items()


def test_a_published_result_is_current_until_an_input_or_output_changes(runner, inputs):
    stage, calls = declare_stage(inputs), []
    assert runner.load_published_result(stage, str) is None
    assert (
        runner.publish_outputs(stage, calls=calls) == runner.load_published_result(stage, str) == "content!"
    )
    assert runner.load_published_result(declare_stage(replace(inputs, suffix="?")), str) is None
    (runner.workspace.root / "target/output.txt").write_text("edited")
    assert runner.load_published_result(stage, str) is None
    with pytest.raises(InputError) as caught:
        runner.publish_outputs(stage, calls=calls)
    assert caught.value.code is ErrorCode.OUTPUT_CONFLICT and len(calls) == 1
