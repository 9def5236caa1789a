package opserve;

import java.util.List;
import java.util.Map;

/**
 * An upload, a file or an explained output. The components after the shape are null unless its format has them.
 *
 * @param hasMissingValues whether its NaNs are gaps, which reductions leave out
 * @param extents each axis's first and last coordinate
 */
public record Description(
        String name, DType dtype, List<Long> shape,
        List<Long> chunks, Object fillValue, Map<String, Object> attributes,
        List<String> dimensionNames, String storedDtype, DType decodedDtype, boolean hasMissingValues,
        String units, String calendar, Map<String, List<Object>> extents) {
    public Description(String name, DType dtype, List<Long> shape) {
        this(name, dtype, shape, null, null, null, null, null, null, false, null, null, null);
    }
}
