package opserve;

import java.util.List;

/** What {@code opserve diff --json} prints. */
public record Diff(List<Row> arrays) {
    /** What counts as a difference. Values agree if {@code |a - b| <= atol + rtol * |b|}. */
    public record Options(double atol, double rtol, String stripPrefix, boolean ignoreDtype) {
        public static final Options EXACT = new Options(0, 0, "", false);

        public Options withTolerance(double atol, double rtol) {
            return new Options(atol, rtol, stripPrefix, ignoreDtype);
        }

        /** Names are paired without this start. */
        public Options strippingPrefix(String prefix) {
            return new Options(atol, rtol, prefix, ignoreDtype);
        }

        /** Equal values of other dtypes agree. */
        public Options ignoringDtype() {
            return new Options(atol, rtol, stripPrefix, true);
        }
    }

    /**
     * One pair of arrays. What does not apply to it is null.
     *
     * @param names in A and in B, if stripping a prefix has paired two names
     * @param verdict equal, close, different or skipped
     * @param detail why it was skipped, or that its text differs
     */
    public record Row(
            String name, List<String> names, String verdict, Long differing, Double largest, List<Long> at,
            Double relativeError, String onlyIn, List<List<Long>> shapes, List<DType> dtypes, List<String> units,
            List<List<String>> dimensionNames, Coordinates coordinates, String detail) {}

    /** The first coordinates that differ. */
    public record Coordinates(String axis, long position, List<Object> values) {}
}
