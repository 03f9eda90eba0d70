"""The refusal of work that cannot fit in memory."""

import psutil

UNCHECKED_BYTES = 1 << 28


def require_memory(size: float, what: str) -> None:
    """Raise a ValueError if `what`, of about `size` bytes, would take more than half of this machine's memory."""
    if size > UNCHECKED_BYTES and size > (limit := psutil.virtual_memory().total / 2):
        raise ValueError(
            f"{what} would take about {size / 1e9:,.1f} GB, over the limit of {limit / 1e9:,.1f} GB "
            "(half of this machine's memory)"
        )
