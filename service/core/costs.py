"""What each kind of work costs, which decides whether it may run on the event loop.

The unit is a visit, as in --inline-below: about the time to compare and count one float32.
"""

import math

SECONDS_PER_VISIT = 2e-10  # until it has been measured
BLOCKING = math.inf  # for work that must never run on the event loop
PER_ACCUMULATOR = 40_000  # Python's own time for one, however small the tensor
PER_STEP = 20_000  # the same, for a step or a read of a block program
PER_FINISHED_ELEMENT = 100  # of a result, at worst
PER_PLANNED_STEP = 200_000
PER_DECODED_VALUE = 1000
PER_JSON_BYTE = 16
PER_SURVEYED_BYTE = 4
PER_COPIED_BYTE = 2
PER_WRITTEN_VALUE = 2000  # in JSON
PER_LISTED_VALUE = 20_000  # a coordinate or a text in a reply. Times cost most.
PER_COMPRESSED_BYTE = 100
PER_DEFLATED_BYTE = 16 * 1032  # one byte of deflate can stand for 1,032
