package opserve;

import java.util.List;
import java.util.Objects;

/**
 * What {@code opserve stats --json} prints.
 *
 * @param leftOut the arrays of text beside the numbers
 */
public record Stats(List<Row> arrays, List<Unreadable> skipped, List<String> leftOut) {
    public Stats {
        leftOut = Objects.requireNonNullElse(leftOut, List.of());
    }

    /**
     * One array. The least, the mean, the greatest and the std are of its finite values, and null if it has none.
     *
     * @param isPlaceholder whether it is a scalar that only describes a projection or a mesh
     */
    public record Row(
            String name, DType dtype, List<Long> shape, long zeros, long nans, long infinities,
            Number least, Double mean, Number greatest, Double std, List<Long> histogram, boolean isPlaceholder) {}
}
