package opserve;

import java.util.List;
import java.util.Map;

/** What a graph would give, the most times that it would read each input, and the most bytes that it would hold. */
public record Explanation(Map<String, Output> outputs, Map<String, Integer> passes, long memory) {
    /** A length of -1 depends on the data. */
    public record Output(DType dtype, List<Long> shape) {}
}
