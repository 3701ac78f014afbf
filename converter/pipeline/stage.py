"""The `Stage` type, and the runner that derives cache keys, staleness and conflicts from its declaration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from converter.schemas.record import Record
from converter.storage.cache import CacheNamespace
from converter.storage.output_directory import Provenance
from converter.storage.workspace import Workspace


@dataclass(frozen=True)
class Stage[T]:
    """A function with its inputs bound.

    The key covers every bound argument, as `Hasher.hash_values` describes, so a stage lists no key. An
    argument that does not affect the result is a *resource*, and is passed when the stage runs.
    """

    name: str
    """Also its cache namespace."""
    function: partial[T]
    directory: str = "."
    """Where it publishes, relative to the output directory."""
    outputs: Sequence[str] = ()
    """Every file that it may publish, relative to `directory`."""
    version: int = 1
    """Increment it when the same inputs give another result."""
    tools: Mapping[str, str] = field(default_factory=dict)
    """The versions of a toolkit that it runs. Those of the host's libraries are in every key."""


class _PublishedResult(Record):
    files: dict[str, str]
    value: Any


class StageRunner:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def compute_input_digest(self, stage: Stage) -> str:
        """Return a digest of the stage's inputs, without the versions of libraries and toolkits."""
        return self.workspace.hasher.hash_values(stage.version, stage.function.args, stage.function.keywords)

    def compute_key(self, stage: Stage) -> str:
        return self.workspace.hasher.compute_cache_key(self.compute_input_digest(stage), stage.tools)

    def open_namespace(self, stage: Stage) -> CacheNamespace:
        return self.workspace.cache.open_namespace(stage.name, self.compute_key(stage))

    def ensure_value[T](self, stage: Stage[T], value_type: type[T], **resources: object) -> T:
        """Return the stage's cached result. If there is none, run it and cache the result."""
        namespace, adapter = self.open_namespace(stage), TypeAdapter(value_type)
        if (data := namespace.get()) is not None:
            return adapter.validate_json(data)
        value = stage.function(**resources)
        namespace.put(adapter.dump_json(value))
        return value

    def ensure_directory(self, stage: Stage, **resources: object) -> Path:
        """Return the cache directory that the stage wrote, which it receives as `directory`."""
        return self.workspace.cache.ensure_directory(
            stage.name, self.compute_key(stage), lambda path: stage.function(directory=path, **resources)
        )

    def check_conflicts(self, stage: Stage) -> None:
        self.workspace.get_directory(stage.directory).check_conflicts(stage.outputs)

    def has_intact_outputs(self, stage: Stage) -> bool:
        return self.workspace.get_directory(stage.directory).list_intact_files().keys() >= set(stage.outputs)

    def load_published_result[T](self, stage: Stage[T], value_type: type[T]) -> T | None:
        """Return the result of `publish_outputs`, if the key and the files are unchanged since."""
        if (data := self.open_namespace(stage).get()) is None:
            return None
        result = _PublishedResult.model_validate_json(data)
        intact_files = self.workspace.get_directory(stage.directory).list_intact_files()
        is_intact = result.files.items() <= intact_files.items()
        return TypeAdapter(value_type).validate_python(result.value) if is_intact else None

    def publish_outputs[T](
        self,
        stage: Stage[T],
        outdated: Sequence[str] = (),
        provenance: Provenance | None = None,
        **resources: object,
    ) -> T:
        """Run the stage in an empty `directory`, and pass its files to `OutputDirectory.publish_files`."""
        self.check_conflicts(stage)
        namespace = self.open_namespace(stage)
        with self.workspace.create_staging_directory() as staged:
            value = stage.function(directory=staged, **resources)
            result = _PublishedResult(files=self.workspace.hasher.hash_directory(staged), value=value)
            self.workspace.get_directory(stage.directory).publish_files(staged, outdated, provenance)
        namespace.put(result.model_dump_json().encode())
        return value
