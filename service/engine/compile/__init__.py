"""From expressions to a schedule: what fuses, how it is cut up, and what that costs. It reads no values."""
