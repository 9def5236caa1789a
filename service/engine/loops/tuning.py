"""How finely work is cut."""

from dataclasses import dataclass, replace

from service.core.sizes import MIB

ROOMY = 128 * MIB  # the least memory that the usual sizes suit


@dataclass(frozen=True, eq=False)
class Tuning:
    """Sizes that change how work is cut, and never a result beyond rounding. None depends on the thread count."""

    block_temporaries: int = 15 * 2**20  # bytes for one block, at worst
    block_results: int = 2**16
    fused_block: int = 2**18  # elements, so few that what one step writes is still in the cache for the next
    gap: int = 2**16  # elements that cost about as much to read and drop as one more read does
    span: int = 2**22  # elements, which is what one turn on a thread takes
    span_visits: int = 2**25
    span_state: int = 2**21  # bytes
    stream_span: int = 2**21  # bytes
    disk_span: int = 2**24  # bytes
    halo_spans: int = 3  # how many times as large one with a halo may be, so that less of it is read twice
    span_chunks: int = 256  # each takes some time, however small it is
    disk_piece: int = 2**21  # bytes
    memory_run: int = 2**12  # elements
    disk_run: int = 2**16

    def block_size(self, bytes_per_element: int) -> int:
        """A power of two, so that blocks tile the usual shapes evenly."""
        return 1 << max((self.block_temporaries // max(bytes_per_element, 1)).bit_length() - 1, 0)


def tuning_within(memory: int) -> Tuning:
    """A small budget gets small spans and blocks, and not a 413."""
    usual = Tuning()
    shrink = min(1 << ((ROOMY - 1) // memory).bit_length(), 256)
    of_blocks = ("block_temporaries", "block_results")
    of_reads = ("gap", "span", "span_state", "stream_span", "disk_span", "disk_piece")
    usual = replace(usual, halo_spans=min(max(memory // (4 * ROOMY), 1), usual.halo_spans))
    return replace(usual, **{name: getattr(usual, name) // shrink for name in of_blocks + of_reads})
