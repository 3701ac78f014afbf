"""What a build costs on the NPU: as compiled, as estimated, and as measured on a board."""

from converter.schemas.record import Record


class Milliseconds(Record):
    """An estimate of the NPU's time for one frame, without pre- and postprocessing."""

    estimate: float
    low: float
    high: float
    basis: str
    """A sentence that says where the estimate comes from."""


class NpuLayer(Record):
    """One row of the compiler's layer table, or one layer of the graph where there is no table."""

    name: str
    op: str
    dtype: str
    device: str
    cycles: int | None
    """Only convolutions get any. None where the compiler gives no such figure."""
    bytes_moved: int | None = None
    """Read from and written to memory."""
    milliseconds: float | None = None
    """This layer's share of the estimated frame time."""


class Npu(Record):
    """The layers of a build. Toolkit 1.x prints no layer table, so there the three counts are None."""

    cycles: int | None
    """For comparing builds: it is no latency."""
    float_layers: int | None
    """Layers in floating point or in 16 bits."""
    cpu_layers: int | None
    milliseconds: Milliseconds | None = None
    """None for a chip with no published times to fit."""
    layers: list[NpuLayer] = []

    def list_slowest_layers(self, count: int) -> list[NpuLayer]:
        """Return the `count` slowest layers, by estimated time and then by cycles."""
        return sorted(self.layers, key=lambda layer: (-(layer.milliseconds or 0), -(layer.cycles or 0)))[
            :count
        ]


class LayerTime(Record):
    """One layer's time as a toolkit reports it, under the toolkit's name for the layer."""

    name: str
    op: str
    milliseconds: float


class SimulatorDistance(Record):
    """How far a board's raw outputs are from the simulator's, on the same inputs."""

    inputs: int
    equal_percent: float
    """Of all output values, those that are the same."""
    mean_error: float
    max_error: float
    """In logits, as is the mean."""


class BoardMeasurements(Record):
    """A board's measurements of the built file. Unreported values are None or empty."""

    device: str
    versions: str
    """The runtime and driver versions, as the toolkit prints them."""
    milliseconds: float | None
    """The NPU's time for one frame."""
    layers: list[LayerTime] = []
    """Timing each layer slows the NPU down, so these add up to more than `milliseconds`."""
    memory_bytes: int | None = None
    simulator_distance: SimulatorDistance | None = None
    """None also where no simulator can run the file."""
    simulator_drift: float | None = None
    """The drift of the board's detections from the simulator's, on the images that both have run."""
    output_order: list[str]
    """The names of the outputs, in the order that the board gives them."""
    notes: list[str] = []
