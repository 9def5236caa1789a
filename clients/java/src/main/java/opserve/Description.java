package opserve;

import java.util.List;
import java.util.Map;

/** An upload or a file. The components after the shape are null unless its format has them. */
public record Description(
        String name, DType dtype, List<Long> shape,
        List<Long> chunks, Object fillValue, Map<String, Object> attributes,
        List<String> dimensionNames, String storedDtype, DType decodedDtype) {
    public Description(
            String name, DType dtype, List<Long> shape,
            List<Long> chunks, Object fillValue, Map<String, Object> attributes) {
        this(name, dtype, shape, chunks, fillValue, attributes, null, null, null);
    }
}
