"""The kernels' row layout, in which the channels are interleaved and padded."""

from dataclasses import dataclass

from .. import _core
from .._core import FloatArray
from .._core.memory import round_up


@dataclass(frozen=True)
class ChannelLayout:
    """Coordinate j of channel m is stored at index `j * stride + m` of a row."""

    n_channels: int
    channel_dim: int

    @property
    def stride(self) -> int:
        """The smallest power of two that is at least `n_channels`."""
        return 1 << (self.n_channels - 1).bit_length()

    @property
    def width(self) -> int:
        """The length of a row, padding included."""
        return round_up(self.stride * self.channel_dim)

    def view(self, rows: FloatArray) -> FloatArray:
        """Return a view of shape (n_rows, n_channels, channel_dim), without the padding."""
        split = rows.reshape(len(rows), self.width // self.stride, self.stride, copy=False)
        return split[:, : self.channel_dim, : self.n_channels].transpose(0, 2, 1)

    def create_column_mask(self) -> FloatArray:
        """Return a row that is 1 in the channels and 0 in the padding."""
        mask = _core.zeros(1, self.width)
        self.view(mask)[:] = 1
        return mask.reshape(-1)
