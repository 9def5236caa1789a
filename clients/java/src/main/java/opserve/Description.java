package opserve;

import java.util.List;
import java.util.Map;

/** An upload or a file. The last three components are null unless its format has them. */
public record Description(
        String name, DType dtype, List<Long> shape,
        List<Long> chunks, Object fillValue, Map<String, Object> attributes) {}
