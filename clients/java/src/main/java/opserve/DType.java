package opserve;

import java.util.Locale;

/** The type of a tensor's values. {@link #toString} gives its name on the wire. */
public enum DType {
    BOOL(1), INT8(1), INT16(2), INT32(4), INT64(8), UINT8(1), UINT16(2), UINT32(4), UINT64(8),
    FLOAT16(2), BFLOAT16(2), FLOAT32(4), FLOAT64(8),
    /** Times or text, which only an answer can hold. */
    TEXT(0);

    final int width;

    DType(int width) {
        this.width = width;
    }

    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT);
    }
}
