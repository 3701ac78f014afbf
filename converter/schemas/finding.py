"""The results of diagnosis."""

from typing import Any, Literal, Self

from converter.common.diagnostics import Diagnostic
from converter.common.templates import Message
from converter.config.schema import FindingName
from converter.schemas.record import Record

FindingVerdict = Literal["right", "wrong", "undecided"]


class Finding(Record):
    """The outcome of one test of the config against the float model."""

    name: FindingName
    verdict: FindingVerdict
    evidence: str
    """`code` and `values` as a sentence."""
    fix: str | None = None
    """YAML lines that replace the config's keys of the same name, if they can correct a `wrong` verdict."""
    overruled: bool = False
    code: str = ""
    """The kind of evidence. Empty in the reports of releases 0.1.0 and 0.2.0."""
    values: dict[str, Any] = {}
    """The measurements. They are published, so they hold no image name or path."""

    @classmethod
    def from_evidence(
        cls, name: FindingName, verdict: FindingVerdict, code: str, evidence: Message, fix: str | None = None
    ) -> Self:
        """Return a finding whose `values` are the variables that the template `evidence` interpolates."""
        diagnostic = Diagnostic(code, evidence)
        return cls(
            name=name, verdict=verdict, evidence=str(diagnostic), fix=fix, code=code, values=diagnostic.values
        )

    @property
    def fails(self) -> bool:
        return self.verdict == "wrong" and not self.overruled
