package opserve;

import static java.nio.ByteOrder.BIG_ENDIAN;
import static java.nio.ByteOrder.LITTLE_ENDIAN;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.IntToLongFunction;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/** Immutable values in C order. {@code of} copies an array into a vector, and {@link #reshape} gives it a shape. */
public final class Tensor implements Input {
    private final DType dtype;
    private final long[] shape;
    private final Labels labels;
    private final List<String> text; // in place of the bytes, for DType.TEXT
    final byte[] bytes;

    Tensor(DType dtype, long[] shape, byte[] bytes) {
        this(dtype, shape, bytes, List.of(), Labels.NONE);
    }

    Tensor(DType dtype, long[] shape, byte[] bytes, List<String> text, Labels labels) {
        this.labels = labels;
        this.text = text;
        this.dtype = dtype;
        this.shape = shape.clone();
        this.bytes = bytes;
        long size = Arrays.stream(this.shape).reduce(1, Math::multiplyExact);
        boolean fits = dtype == DType.TEXT ? size == text.size() : Math.multiplyExact(size, dtype.width) == bytes.length;
        if (!fits || Arrays.stream(this.shape).anyMatch(length -> length < 0)) {
            throw new IllegalArgumentException(bytes.length + " bytes do not fit " + this);
        }
    }

    private static Tensor vector(DType dtype, int length, Consumer<ByteBuffer> fill) {
        var buffer = ByteBuffer.allocate(Math.multiplyExact(length, dtype.width)).order(LITTLE_ENDIAN);
        fill.accept(buffer);
        return new Tensor(dtype, new long[] {length}, buffer.array());
    }

    public static Tensor of(boolean[] values) {
        return vector(DType.BOOL, values.length, buffer -> {
            for (boolean value : values) {
                buffer.put((byte) (value ? 1 : 0));
            }
        });
    }

    public static Tensor of(byte[] values) {
        return vector(DType.INT8, values.length, buffer -> buffer.put(values));
    }

    public static Tensor of(short[] values) {
        return vector(DType.INT16, values.length, buffer -> buffer.asShortBuffer().put(values));
    }

    public static Tensor of(int[] values) {
        return vector(DType.INT32, values.length, buffer -> buffer.asIntBuffer().put(values));
    }

    public static Tensor of(long[] values) {
        return vector(DType.INT64, values.length, buffer -> buffer.asLongBuffer().put(values));
    }

    public static Tensor of(float[] values) {
        return vector(DType.FLOAT32, values.length, buffer -> buffer.asFloatBuffer().put(values));
    }

    public static Tensor of(double[] values) {
        return vector(DType.FLOAT64, values.length, buffer -> buffer.asDoubleBuffer().put(values));
    }

    /**
     * Any dtype, from the buffer's remaining bytes, read in the buffer's own byte order. That is big-endian unless
     * it has been set. The buffer's position does not move.
     */
    public static Tensor of(DType dtype, ByteBuffer data, long... shape) {
        var tensor = new Tensor(dtype, shape, new byte[data.remaining()]);
        var target = ByteBuffer.wrap(tensor.bytes).order(LITTLE_ENDIAN);
        var source = data.slice().order(BIG_ENDIAN);
        switch (data.order() == BIG_ENDIAN ? dtype.width : 1) {
            case 2 -> target.asShortBuffer().put(source.asShortBuffer());
            case 4 -> target.asIntBuffer().put(source.asIntBuffer());
            case 8 -> target.asLongBuffer().put(source.asLongBuffer());
            default -> target.put(source);
        }
        return tensor;
    }

    /** The same values in another shape, with no labels. With no sizes, a scalar. */
    public Tensor reshape(long... shape) {
        return new Tensor(dtype, shape, bytes, text, Labels.NONE);
    }

    /** The same values, with these labels in place of any others. */
    public Tensor withLabels(Labels labels) {
        return new Tensor(dtype, shape, bytes, text, Objects.requireNonNull(labels));
    }

    /** An answer has them only from {@link Client#withLabels}. */
    public Labels labels() {
        return labels;
    }

    public DType dtype() {
        return dtype;
    }

    public long[] shape() {
        return shape.clone();
    }

    /** A read-only, little-endian view of the values. */
    public ByteBuffer data() {
        return ByteBuffer.wrap(bytes).asReadOnlyBuffer().order(LITTLE_ENDIAN);
    }

    /** An answer's times, in ISO 8601, or its text. Null stands for none. */
    public String[] toStrings() {
        if (dtype != DType.TEXT) {
            throw new IllegalStateException("A tensor of " + dtype + " holds no text.");
        }
        return text.toArray(String[]::new);
    }

    public boolean[] toBooleans() {
        if (dtype != DType.BOOL) {
            throw notReadableAs("booleans");
        }
        var values = new boolean[size()];
        for (int i = 0; i < values.length; i++) {
            values[i] = bytes[i] != 0;
        }
        return values;
    }

    /** The values of any integer dtype. One that an int cannot hold is an {@link ArithmeticException}. */
    public int[] toInts() {
        return integers().mapToInt(Math::toIntExact).toArray();
    }

    /** The values of any integer dtype. A uint64 of 2^63 or more is an {@link ArithmeticException}. */
    public long[] toLongs() {
        return integers().toArray();
    }

    /** The values of float32, float16 or bfloat16, exactly. */
    public float[] toFloats() {
        var data = data();
        var values = new float[size()];
        switch (dtype) {
            case FLOAT32 -> data.asFloatBuffer().get(values);
            case FLOAT16 -> indices().forEach(i -> values[i] = widen(data.getShort(2 * i)));
            case BFLOAT16 -> indices().forEach(i -> values[i] = Float.intBitsToFloat(data.getShort(2 * i) << 16));
            default -> throw notReadableAs("floats");
        }
        return values;
    }

    /** The values of any float dtype, exactly. */
    public double[] toDoubles() {
        var values = new double[size()];
        if (dtype == DType.FLOAT64) {
            data().asDoubleBuffer().get(values);
        } else {
            var floats = toFloats();
            Arrays.setAll(values, i -> floats[i]);
        }
        return values;
    }

    private LongStream integers() {
        var data = data();
        IntToLongFunction element = switch (dtype) {
            case INT8 -> data::get;
            case INT16 -> i -> data.getShort(2 * i);
            case INT32 -> i -> data.getInt(4 * i);
            case INT64 -> i -> data.getLong(8 * i);
            case UINT8 -> i -> Byte.toUnsignedLong(data.get(i));
            case UINT16 -> i -> Short.toUnsignedLong(data.getShort(2 * i));
            case UINT32 -> i -> Integer.toUnsignedLong(data.getInt(4 * i));
            case UINT64 -> i -> belowSignBit(data.getLong(8 * i));
            default -> throw notReadableAs("integers");
        };
        return indices().mapToLong(element);
    }

    private static long belowSignBit(long value) {
        if (value < 0) {
            throw new ArithmeticException("A uint64 value does not fit in a long. Read it from data().");
        }
        return value;
    }

    // Float.float16ToFloat needs Java 20.
    private static float widen(short half) {
        int exponent = half >> 10 & 0x1f;
        int fraction = half & 0x3ff;
        float magnitude = switch (exponent) {
            case 0 -> Math.scalb((float) fraction, -24);
            case 0x1f -> fraction == 0 ? Float.POSITIVE_INFINITY : Float.NaN;
            default -> Math.scalb((float) (0x400 | fraction), exponent - 25);
        };
        return half < 0 ? -magnitude : magnitude;
    }

    private int size() {
        return dtype == DType.TEXT ? text.size() : bytes.length / dtype.width;
    }

    private IntStream indices() {
        return IntStream.range(0, size());
    }

    private IllegalStateException notReadableAs(String kind) {
        var mend = dtype == DType.TEXT ? "Use toStrings." : "Use the op cast.";
        return new IllegalStateException("A tensor of " + dtype + " cannot be read as " + kind + ". " + mend);
    }

    /** Whether dtype, shape, values and labels are the same. */
    @Override
    public boolean equals(Object other) {
        return other instanceof Tensor that
                && dtype == that.dtype && Arrays.equals(shape, that.shape) && Arrays.equals(bytes, that.bytes)
                && text.equals(that.text) && labels.equals(that.labels);
    }

    @Override
    public int hashCode() {
        return Objects.hash(dtype, Arrays.hashCode(shape), Arrays.hashCode(bytes), text, labels);
    }

    @Override
    public String toString() {
        return dtype + Arrays.toString(shape);
    }
}
